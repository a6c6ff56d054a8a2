# Hurvich and Tsai's small samples, in which AICc rescues AIC.
name: aicc
description: The share choosing the three true regressors of seven, in the design of Hurvich and Tsai (1989).
study: selection
seed: 1
replicates: 100000
grid:
  n: [10, 20]
data:
  x1..x7: normal(0, 1)
  y: x1 + 2 * x2 + 3 * x3 + normal(0, 1)
candidates: {nested: y ~ 0 + x1 + x2 + x3 + x4 + x5 + x6 + x7}
true_model: y ~ 0 + x1 + x2 + x3
criteria: [aic, aicc, bic]
