# Coverage after selection: the chosen model's interval, as if it had not been chosen.
name: after-selection
description: When a correlated covariate is nearly negligible, selection drops it often enough to bias the one that stays.
seed: 1
replicates: 50000
n: 50
grid:
  b: {from: 0, to: 1.2, by: 0.15}
data:
  x1..x2: mvnormal(0, exchangeable(0.8))
  y: normal(x1 + b * x2, 1)
model: y ~ x1 + x2
targets: [x1]
candidates: {nested: y ~ x1 + x2}
methods:
  - {name: full model, se: fisher}
  - {select: [aic, bic]}
