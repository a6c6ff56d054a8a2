# The posterior predictive against the plug-in interval for a new observation.
name: prediction
description: The plug-in interval ignores the error in the fit, and so covers too seldom in small samples.
seed: 1
replicates: 50000
grid:
  n: [6, 12, 25, 50, 100]
data:
  x: linspace(0, 1)
  y: normal(1 + 2 * x, 1)
model: y ~ x
predict: {x: [0.5, 1]}
methods:
  - plug_in
  - {name: posterior predictive, posterior: gaussian}
