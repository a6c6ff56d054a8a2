# A logistic model fitted to probit data.
name: logistic-for-probit
description: Coverage of the pseudo-true slope when the link is wrong.
seed: 1
replicates: 50000
grid:
  n: [50, 100, 200, 400, 800]
data:
  x1..x2: normal(0, 1)
  y: normal(0, 1) < 0.5 * x1 - 0.3 * x2
model: y ~ x1 + x2
family: logistic
targets: [x1]
methods: [fisher, sandwich, likelihood_ratio]
