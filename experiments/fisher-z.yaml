# Fisher's z interval for the correlation of two Poisson counts.
name: fisher-z
description: Fisher's interval assumes normal data, yet for ten pairs of counts it covers far better than the sandwich.
seed: 1
replicates: 20000
n: 10
grid:
  rho: [0.1, 0.3, 0.5, 0.7]
data:                         # means of 4 and 2, with a shared part that gives the correlation rho
  shared: poisson(rho * sqrt(8))
  x: shared + poisson(4 - rho * sqrt(8))
  y: shared + poisson(2 - rho * sqrt(8))
targets: [correlation]
truth: rho
methods:
  - {name: fisher z, estimate: "cor(x, y)", scale: atanh, se: 1 / sqrt(n - 3)}
  - {name: sandwich z, estimate: "cor(x, y)", scale: atanh, se: sandwich}
