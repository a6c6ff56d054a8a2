# A band that holds the whole curve at once.
name: simultaneous-band
description: Pointwise intervals hold a whole spline curve only seven times in ten. The sup-t band reaches its level.
seed: 1
replicates: 5000
grid:
  n: [25, 50, 100]
data:
  x: linspace(0, 3)
  y: normal(1 + x - x^2 + 0.3 * x^3, 0.5)
model: y ~ bs(x, df=5)
curve: {x: {from: 0, to: 3, points: 25}}
methods:
  - {name: pointwise, se: fisher}
  - {name: sup-t, se: fisher, band: simultaneous}
  - {name: bootstrap, bootstrap: residual, interval: studentized, se: fisher, resamples: 199, band: simultaneous}
