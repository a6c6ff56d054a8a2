# Fisher against sandwich standard errors, as the error variance comes to depend on x.
name: sandwich-vs-fisher
description: How far Fisher intervals fall short under heteroskedasticity, and how much the sandwich repairs.
study: coverage
seed: 1
replicates: 100000
level: 0.95

grid:                      # crossed; each combination is a scenario
  n: [25, 50, 100, 400]
  gamma: {from: 0, to: 1, by: 0.25}

data:                      # the truth, drawn top to bottom, n rows a replicate
  x: normal(0, 1)
  y: normal(1 + 0.5 * x, exp(gamma * x))

model: y ~ x               # what the analyst fits
family: gaussian
targets: [x]
methods:
  - fisher
  - hc0
  - hc3
  - {name: hc2-bm, se: hc2, reference: bell_mccaffrey}
