# Newey and West's errors against equal-weighted cosines, as the autocorrelation grows.
name: newey-west
description: Rejection of the true mean of an AR(1). Every method rejects too often in the end, and Newey-West with the textbook's few lags does so most.
seed: 1
replicates: 20000
n: 200
grid:
  rho: [0, 0.3, 0.5, 0.7, 0.9]
data:
  y: rho * lag(y, start=normal(0, 1 / sqrt(1 - rho^2))) + normal(0, 1)
model: y ~ 1
truth: 0
hypothesis: {Intercept: 0}
methods:
  - {name: newey-west, se: hac, lags: 4, reference: normal}
  - {name: andrews, se: hac, kernel: qs, reference: normal}
  - {name: cosines, se: ewc, df: [13, 6]}
  - {name: blocks of 10, bootstrap: block, length: 10, resamples: 199}
