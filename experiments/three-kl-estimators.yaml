# Schulman's three estimators of KL, each from one draw.
name: three-kl-estimators
description: With r = q / p, r - 1 - log r is unbiased, and where q is near p it varies as little as the biased (log r)^2 / 2.
study: divergence
seed: 1
replicates: 2000000
keep: 10000
n: 1
grid:
  shift: [0.1, 0.25, 0.5, 1]
p: normal(0, 1)
q: normal(shift, 1)
methods:
  - {name: -log r, estimate: mean(logp - logq)}
  - {name: (log r)^2 / 2, estimate: mean((logq - logp)^2 / 2)}
  - {name: r - 1 - log r, estimate: mean(expm1(logq - logp) - (logq - logp))}
