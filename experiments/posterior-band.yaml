# The posterior band closes on the least-squares one as the prior widens.
name: posterior-band
description: The distance between the posterior and least-squares bands as tau grows.
seed: 1
replicates: 10000
grid:
  tau: [0.01, 0.1, 1, 10, 100]
n: 50
data:
  x: linspace(0, 3)
  y: normal(sin(2 * x), 0.5)
model: y ~ 0 + bs(x, df=7)
curve: {x: [0.75]}
compare_to: least squares
methods:
  - {name: least squares, se: fisher, variance: ml, reference: normal}
  - {name: posterior, posterior: gaussian, tau: tau, sigma: estimate}
