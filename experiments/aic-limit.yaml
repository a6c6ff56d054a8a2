# How often AIC picks the true one of nested models in a large sample.
name: aic-limit
description: With K superfluous terms the chance tends to 0.843 (K = 1), 0.787 (2) and 0.717 (10), not to 1.
study: selection
seed: 1
replicates: 50000
n: 3000
scenarios:
  K = 1: {terms: y ~ x0 + x1}
  K = 2: {terms: y ~ x0 + x1 + x2}
  K = 10: {terms: y ~ x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9 + x10}
data:
  x0..x10: normal(0, 1)
  y: normal(x0, 1)
candidates: {nested: terms}
true_model: y ~ x0
criteria: [aic, bic]
