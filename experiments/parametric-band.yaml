# The parametric bootstrap's band closes on the least-squares one as resamples grow.
name: parametric-band
description: The distance between the bands falls as one over the square root of the resamples.
seed: 1
replicates: 1000
grid:
  resamples: [99, 399, 1599, 6399]
n: 50
data:
  x: linspace(0, 3)
  y: normal(sin(2 * x), 0.5)
model: y ~ 0 + bs(x, df=7)
curve: {x: [1.5]}
compare_to: least squares
methods:
  - {name: least squares, se: fisher, variance: ml, reference: normal}
  - {name: parametric, bootstrap: parametric, resamples: resamples}
  - {name: pairs, bootstrap: pairs, resamples: resamples}
