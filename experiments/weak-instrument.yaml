# Two-stage least squares with a weak instrument.
name: weak-instrument
description: With a weak instrument the estimate leans towards least squares and its interval covers too seldom. It has no mean, so read its medians.
seed: 1
replicates: 20000
n: 100
grid:
  strength: [0.25, 1, 4, 16, 64]   # the concentration parameter: about the first stage's mean F, less 1
data:
  z: row <= n / 2
  e1..e2: mvnormal(0, exchangeable(0.9))
  x: 2 * sqrt(strength / n) * z + e1
  y: x + e2
steps:
  first: {model: x ~ z}
  xhat: fitted(first)
targets: [x]
truth: 1
methods:
  - {name: least squares, model: y ~ x, se: hc0}
  - {name: two stages, model: y ~ xhat, estimate: xhat, se: sandwich}
