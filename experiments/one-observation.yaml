# One normal observation: the posterior tends to the parametric bootstrap.
name: one-observation
description: With z ~ N(theta, 1) and prior N(0, tau), the posterior tends to N(z, 1) as tau grows.
seed: 1
replicates: 10000
n: 1
grid:
  tau: [0.1, 1, 10, 100, 1000]
data:
  z: normal(1, 1)
model: z ~ 1
compare_to: exact
methods:
  - {name: exact, se: fisher, sigma: 1}
  - {name: parametric, bootstrap: parametric, sigma: 1, resamples: 1999}
  - {name: posterior, posterior: gaussian, tau: tau, sigma: 1}
