# The error of Monte Carlo KL as draws grow.
name: monte-carlo-kl
description: Both estimators are unbiased, and their errors fall as 1 / sqrt(n). From 100 draws on, the control variate's is about a quarter of the plain mean's.
study: divergence
seed: 1
replicates: 10000
grid:
  n: [30, 100, 1000, 10000]
p: gamma(16, 1)
q: normal(18, 4)
methods: [monte_carlo, control_variate]
