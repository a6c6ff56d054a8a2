# A family written as one log-density: Gumbel regression, fitted to normal errors.
name: own-family
description: A Gumbel regression is right for the slope under any error, but only the sandwich knows its variance.
seed: 1
replicates: 20000
grid:
  error: ["-log(exponential(1))", "normal(0, 1)"]
  n: [30, 100, 300]
data:
  x: normal(0, 1)
  y: 1 + 0.5 * x + error
model: y ~ x
family:
  logpdf: -(y - mu) / s - exp(-(y - mu) / s) - log(s)
  parameters: {mu: real, s: positive}      # the linear predictor stands in for the first
targets: [x]
methods: [observed, sandwich, likelihood_ratio]
