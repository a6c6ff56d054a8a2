# A test for heteroskedasticity that picks the standard error.
name: pretest
description: The test often misses unequal variances in a small sample, so always using hc3 keeps the size better.
seed: 1
replicates: 50000
grid:
  n: [25, 50, 100, 250]
  gamma: [0, 0.5]
data:
  x: normal(0, 1)
  y: normal(0, exp(gamma * x))
steps:
  ols: {model: y ~ x}
  squares: resid(ols)^2
  koenker: n * cor(squares, x)^2
  unequal: koenker > inverse_cdf(chisq(1), 0.95)
model: ols
targets: [x]
truth: 0
hypothesis: 0
methods:
  - fisher
  - hc3
  - {name: picked, se: "where(unequal, se(ols, x, hc3), se(ols, x))"}
