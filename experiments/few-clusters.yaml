# Cameron, Gelbach and Miller's few clusters, with two bootstrap tests.
name: few-clusters
description: Rejection of a true slope in the design of Cameron, Gelbach and Miller (2007), Table 2.
seed: 1
replicates: 10000
grid:
  clusters: [10, 20, 30]
n: clusters * 30
cluster_size: 30
data:
  x: per_cluster(normal(0, 1)) + normal(0, 1)
  y: x + per_cluster(normal(0, 1)) + normal(0, 1)
model: y ~ x
targets: [x]
hypothesis: {x: 1}
methods:
  - {se: [fisher, cr1, cr3], reference: normal}
  - {name: cluster bootstrap-t, bootstrap: cluster, interval: studentized, resamples: 399}
  - {name: wild cluster bootstrap-t, bootstrap: wild_cluster, impose_null: true, resamples: 399}
