# Angrist and Pischke's two unequal groups: 3 treated rows of 30.
name: unequal-groups
description: Rejection of a true null in the design of Angrist and Pischke (2009), Table 8.1.1.
seed: 1
replicates: 400000
n: 30
grid:
  s: [0.5, 1]
data:
  d: row <= 3
  y: normal(0, where(d, 1, s))
model: y ~ d
targets: [d]
hypothesis: {d: 0}
methods:
  - {se: [fisher, hc0, hc1, hc2, hc3], reference: [normal, t]}
  - {se: hc2, reference: bell_mccaffrey}
