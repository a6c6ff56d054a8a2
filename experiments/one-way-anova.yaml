# One-way analysis of variance, with unequal groups and unequal variances.
name: one-way-anova
description: F is too strict when the large groups vary most, and too lax when the small ones do. F* and Welch's test allow for it.
seed: 1
replicates: 100000
n: 34
null_when: always
scenarios:
  large groups vary: {sds: [1, 2, 2, 3]}
  small groups vary: {sds: [3, 2, 2, 1]}
data:
  g: (row > 4) + (row > 12) + (row > 22)       # groups of 4, 8, 10 and 12
  y: normal(0, sds[g])
steps:
  # Each row has its group's values, so a sum over the four groups is one over the rows, of each term over its size.
  size: count(by=g)
  centre: mean(y, by=g)
  s2: var(y, by=g)
  part: (1 - size / n) * s2
  within: sum(part / size)
  precision: sum(1 / s2)
  weighted_mean: sum(centre / s2) / precision
  imbalance: sum((1 - size / s2 / precision)^2 / (size - 1) / size)
methods:
  - {name: F, model: y ~ C(g), test: F, terms: C(g)}
  - name: F*
    statistic: sum((centre - mean(y))^2) / within
    reference: f(3, 1 / sum((part / within)^2 / (size - 1) / size))
    tails: upper
  - name: welch
    statistic: sum((centre - weighted_mean)^2 / s2) / 3 / (1 + 4 / 15 * imbalance)
    reference: f(3, 5 / imbalance)
    tails: upper
