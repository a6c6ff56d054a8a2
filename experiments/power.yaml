# Power curves of three tests of a difference between two skewed groups.
name: power
description: The rank test is the most powerful. The z test only looks better than the permutation test because its size is too large.
seed: 1
replicates: 20000
n: 20
grid:
  shift: {from: 0, to: 1.5, by: 0.25}
null_when: {shift: 0}
data:
  z: row > 10
  y: exponential(1) + shift * z
model: y ~ z
methods:
  - {name: robust z, test: wald, terms: z, se: hc0, reference: chisq}
  - name: permuted means
    statistic: mean(y, subset=z == 1) - mean(y, subset=z == 0)
    permute: z
    tails: both
  - {name: permuted ranks, statistic: sum(z * rank(y)), permute: z, tails: both}
