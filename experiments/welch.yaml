# Welch's test against the pooled t, with unequal variances.
name: welch
description: The pooled t rejects equal means too often when the smaller group varies more, and too seldom when the larger does.
seed: 1
replicates: 100000
n: 30
grid:
  first: [10, 15, 20]         # rows in the first group
data:
  second: row > first
  y: normal(0, where(second, 8, 1))
model: y ~ second
targets: [second]
hypothesis: {second: 0}
methods:
  - {name: welch, se: hc2, reference: welch}
  - {name: pooled, se: fisher}
