# A normal distribution fitted to gamma and Laplace data.
name: wrong-normal
description: Fisher intervals for a normal's mean survive the wrong shape, and those for its sd do not.
seed: 1
replicates: 50000
grid:
  shape: ["gamma(4, 1)", "laplace(0, sqrt(0.5))"]
  n: [25, 100, 400, 1600]
data:
  y: shape
model: y
family: normal
joint: true
methods: [fisher, sandwich, likelihood_ratio]
