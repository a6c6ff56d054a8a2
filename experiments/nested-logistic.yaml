# Three nested logistic regressions: equipment failure on age, load and vibration.
name: nested-logistic
description: Vibration has no effect on failure. How often does each criterion leave it out, and keep the rest?
study: selection
seed: 1
replicates: 20000
grid:
  n: [50, 100, 200, 500]
data:
  age: uniform(0, 10)
  load: normal(0, 1)
  vibration: lognormal(0, 0.5)
  failure: bernoulli(expit(-2 + 0.3 * age + 0.6 * load))
family: logistic
candidates: {nested: failure ~ age + load + vibration}
true_model: failure ~ age + load
criteria: [aic, bic, tic]
risk: true
