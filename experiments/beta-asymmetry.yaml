# KL between a peaked beta and the uniform, both ways.
name: beta-asymmetry
description: KL(beta(20, 20), uniform) is 1.13, and the reverse is 10.05.
study: divergence
seed: 1
replicates: 10000
n: 1000
scenarios:
  beta to uniform: {first: "beta(20, 20)", second: "uniform(0, 1)"}
  uniform to beta: {first: "uniform(0, 1)", second: "beta(20, 20)"}
p: first
q: second
methods: [monte_carlo, control_variate]
