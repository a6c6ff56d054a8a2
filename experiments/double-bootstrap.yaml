# The double bootstrap of a skewed mean.
name: double-bootstrap
description: Calibrating the percentile interval by a second bootstrap mends most of its undercoverage.
seed: 1
replicates: 4000
grid:
  n: [10, 20, 40]
data:
  y: exponential(1)
targets: [mean(y)]
methods:
  - {name: percentile, bootstrap: pairs}
  - {name: calibrated, bootstrap: pairs, interval: calibrated, inner: 199}
  - {name: studentized, bootstrap: pairs, interval: studentized}
  - {name: symmetric, bootstrap: pairs, interval: symmetric}
