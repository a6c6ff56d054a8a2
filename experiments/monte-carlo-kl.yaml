# The error of Monte Carlo KL as draws grow.
name: monte-carlo-kl
description: Both estimators are unbiased though q has mass outside p's support, and their error falls as 1 / sqrt(n).
study: divergence
seed: 1
replicates: 10000
grid:
  n: [30, 100, 1000, 10000]
p: gamma(4, 1)
q: normal(4, 2)
methods: [monte_carlo, control_variate]
