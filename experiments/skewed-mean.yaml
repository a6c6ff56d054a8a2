# Intervals for the mean of exponential data.
name: skewed-mean
description: Only the studentized bootstrap keeps its level for a skewed mean in small samples.
seed: 1
replicates: 20000
grid:
  n: [10, 20, 101]
data:
  y: exponential(1)
targets: [mean(y)]
methods:
  - {name: t, se: fisher}
  - {bootstrap: pairs, interval: [percentile, basic, bca, studentized]}
  - {name: bayesian, bootstrap: bayesian}
