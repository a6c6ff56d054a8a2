# The optimism of a maximised log-likelihood, under a right and a wrong model.
name: optimism
description: It is about k = 2 for a normal fitted to normal data, and about tr(J inv(H)) = 2.75 for gamma data.
study: selection
seed: 1
replicates: 50000
grid:
  truth: ["normal(4, 2)", "gamma(4, 1)"]
  n: [25, 100, 400]
data:
  y: truth
candidates:
  normal: {model: y, family: normal}
criteria: [aic]
risk: true
