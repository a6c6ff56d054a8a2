# Tests of equal variances, when the data are skewed.
name: equal-variances
description: Only Levene's test about the median keeps its size. The F ratio rejects two true nulls in five.
seed: 1
replicates: 50000
n: 24
null_when: always
data:
  g: row > 12
  y: chisq(0.83)
steps:
  from_median: abs(y - median(y, by=g))
  from_mean: abs(y - mean(y, by=g))
methods:
  # Levene's test is the analysis of variance of the distances, with the centres taken as known.
  - {name: levene median, model: from_median ~ g, test: F, earlier: known}
  - {name: levene mean, model: from_mean ~ g, test: F, earlier: known}
  - name: F ratio
    statistic: var(y, subset=g == 0) / var(y, subset=g == 1)
    reference: f(11, 11)
    tails: both
