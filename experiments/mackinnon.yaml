# MacKinnon's lognormal regressors, whose high leverage troubles every sandwich.
name: mackinnon
description: Rejection of a true null in the design of MacKinnon (2011), Queen's working paper 1268.
seed: 1
replicates: 400000
n: 40
grid:
  gamma: {from: 0, to: 2, by: 0.5}
data:
  x1..x4: lognormal(0, 1)
  m: 1 + x1 + x2 + x3
  y: normal(m, m^gamma)
model: y ~ x1 + x2 + x3 + x4
targets: [x4]
hypothesis: {x4: 0}
methods:
  - {se: [hc1, hc2, jackknife, hc3, hc4], reference: normal}
