# A cluster trial with Poisson cluster sizes: a mixed model, cr2 and the clusters' means.
name: cluster-trial
description: All three keep their level, and the mixed model is about as precise as the better of the other two.
seed: 1
replicates: 20000
grid:
  icc: [0.02, 0.1, 0.4]
n: 20 * 24
cluster_size: 24
data:
  size: per_cluster(1 + poisson(5))
  z: per_cluster(shuffle(cluster <= 10))
  y: 0.5 * z + per_cluster(normal(0, sqrt(icc))) + normal(0, sqrt(1 - icc))
subset: position <= size
steps:
  average: mean(y, by=cluster)
targets: [z]
truth: 0.5
methods:
  - {name: mixed model, model: y ~ z + (1 | cluster), se: fisher}
  - {name: cr2, model: y ~ z, se: cr2, reference: bell_mccaffrey}
  - {name: cluster means, model: average ~ z, subset: position == 1, se: fisher, earlier: known}
compare_to: mixed model
