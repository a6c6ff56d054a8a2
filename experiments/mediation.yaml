# Tests of an indirect effect: Sobel's, and two bootstrap intervals.
name: mediation
description: Sobel's test is too strict. The bias-corrected interval has the most power, and rejects too often when one path is 0.
seed: 1
replicates: 4000
n: 50
grid:
  a: [0, 0.14, 0.39, 0.59]
null_when: {a: 0}
data:
  x: normal(0, 1)
  m: normal(a * x, 1)
  y: normal(0.59 * m, 1)
steps:
  first: {model: m ~ x}
  second: {model: y ~ m + x}
  indirect: coef(first, x) * coef(second, m)
targets: [indirect]
truth: 0.59 * a
methods:
  - name: sobel
    estimate: indirect
    se: sqrt((coef(first, x) * se(second, m))^2 + (coef(second, m) * se(first, x))^2)
  - {name: bootstrap, estimate: indirect, bootstrap: pairs, interval: [percentile, bc]}
