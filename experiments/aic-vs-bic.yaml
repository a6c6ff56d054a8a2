# AIC against BIC as n grows.
name: aic-vs-bic
description: With two superfluous terms, BIC finds the true model in the end, and AIC does so 78.7% of the time.
study: selection
seed: 1
replicates: 50000
grid:
  n: [20, 50, 100, 300, 1000, 3000]
data:
  x1..x4: normal(0, 1)
  y: normal(1 + 0.5 * x1 + 0.3 * x2, 1)
candidates: {nested: y ~ x1 + x2 + x3 + x4}
true_model: y ~ x1 + x2
criteria: [aic, hq, bic]
