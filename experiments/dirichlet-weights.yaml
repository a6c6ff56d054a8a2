# Dirichlet against multinomial weights as n grows.
name: dirichlet-weights
description: The Bayesian bootstrap's interval for a mean approaches the ordinary bootstrap's.
seed: 1
replicates: 5000
grid:
  n: [5, 10, 20, 50, 200]
data:
  y: exponential(1)
targets: [mean(y)]
compare_to: multinomial
methods:
  - {name: multinomial, bootstrap: pairs, resamples: 1999}
  - {name: dirichlet, bootstrap: bayesian, resamples: 1999}
