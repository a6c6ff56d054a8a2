# Inverse-probability weighting, with the naive, stacked and bootstrap errors.
name: ipw
description: An error that takes the estimated weights as known is too large. The stacked sandwich and the bootstrap allow for them.
seed: 1
replicates: 2000
n: 1000
data:
  x: normal(0, 1)
  z: bernoulli(expit(0.5 * x))
  y0: 2 * x + normal(0, 1)    # the outcome without the treatment z, and with it
  y1: y0 + 1 + x
  y: where(z, y1, y0)
steps:
  score: {model: z ~ x, family: logistic}
  w: z / fitted(score) + (1 - z) / (1 - fitted(score))
  weighted: {model: y ~ z, weights: w}
targets: [z]
truth: mean(y1 - y0)          # the average effect in the population
methods:
  - {name: unweighted, model: y ~ z, se: hc0}
  - {name: naive, model: weighted, se: hc0, earlier: known}
  - {name: stacked, model: weighted, se: sandwich}
  - {name: bootstrap, model: weighted, bootstrap: pairs, resamples: 199}
