# A panel with firm and year effects, after Petersen: which clusters the errors need.
name: firms-and-years
description: Errors that are clustered one way miss the other way's effects. Two-way errors are close to right in all four panels.
seed: 1
replicates: 10000
n: 2500
cluster_size: 25
scenarios:
  - {name: no effects, of_firms: 0, of_years: 0}
  - {name: firm effects, of_firms: 0.25, of_years: 0}
  - {name: year effects, of_firms: 0, of_years: 0.25}
  - {name: both, of_firms: 0.25, of_years: 0.25}
data:
  firm: cluster
  year: position
  x: sqrt(of_firms) * per_cluster(normal(0, 1)) + sqrt(of_years) * per(year, normal(0, 1)) + sqrt(1 - of_firms - of_years) * normal(0, 1)
  e: sqrt(of_firms) * per_cluster(normal(0, 1)) + sqrt(of_years) * per(year, normal(0, 1)) + sqrt(1 - of_firms - of_years) * normal(0, 1)
  y: x + 2 * e
model: y ~ x
targets: [x]
truth: 1
methods:
  - {name: rows, se: hc1}
  - {name: by firm, se: cr1}
  - {name: by year, se: cr1, cluster: year}
  - {name: two-way, se: cr1, cluster: firm + year}
