# The KL risk of a correct gaussian model on a fixed design, which is known exactly.
name: exact-risk
description: With three coefficients and 20 rows the risk is 3.1084, well above the large-sample k / 2 = 2.
study: selection
seed: 1
replicates: 100000
grid:
  n: [20, 40, 80, 160]
data:
  x: linspace(0, 1)
  y: normal(1 + x + x^2, 2)
candidates:
  quadratic: y ~ poly(x, 2)
criteria: [aic]
risk: true
