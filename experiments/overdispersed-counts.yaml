# A Poisson model fitted to overdispersed counts.
name: overdispersed-counts
description: The Poisson slope stays right under overdispersion, and its Fisher interval does not.
seed: 1
replicates: 50000
n: 200
grid:
  size: [0.5, 1, 2, 5, 20, 100]
data:
  x: normal(0, 1)
  y: negative_binomial(exp(1 + 0.3 * x), size)
model: y ~ x
family: poisson
targets: [x]
methods: [fisher, sandwich, hc3]
