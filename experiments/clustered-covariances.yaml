# Zeileis, Koell and Graham's clustered covariances, beside a random effect and GEE.
name: clustered-covariances
description: Coverage in experiment I of Zeileis, Koell and Graham (2020), with errors that are correlated at 0.5.
seed: 1
replicates: 10000
n: 100 * 5
cluster_size: 5
data:
  x1: per_cluster(normal(0, sqrt(0.25))) + normal(0, sqrt(0.75))
  x2: per_cluster(normal(0, 1))
  x3: normal(0, 1)
  y: 0.85 * x1 + 0.5 * x2 + 0.7 * x3 + per_cluster(normal(0, sqrt(0.5))) + normal(0, sqrt(0.5))
model: y ~ x1 + x2 + x3
targets: [x1, x2, x3]
truth: {x1: 0.85, x2: 0.5, x3: 0.7}
methods:
  - {name: standard, se: fisher, reference: normal}
  - {name: clustered, se: cr1, reference: normal}
  - {name: random effect, model: y ~ x1 + x2 + x3 + (1 | cluster), se: fisher, reference: normal}
  - {name: gee, working: exchangeable, se: cr0, reference: normal}
