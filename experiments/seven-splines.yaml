# Five bands around a curve of seven B-splines.
name: seven-splines
description: Least-squares, bootstrap and posterior bands for the example of Hastie, Tibshirani and Friedman, 8.2 to 8.4.
seed: 1
replicates: 5000
n: 50
data:
  x: linspace(0, 3)
  y: normal(sin(2 * x), 0.5)
model: y ~ 0 + bs(x, df=7)
curve: {x: {from: 0, to: 3, points: 25}}
methods:
  - {name: least squares, se: fisher}
  - {bootstrap: [pairs, parametric, bayesian]}
  - {name: posterior, posterior: gaussian, tau: 1}
