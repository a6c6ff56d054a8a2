# The Fisher information's quadratic approximation to KL, for the exponential.
name: quadratic-kl
description: The approximation is good near the rate 3, and its error grows as the cube of the step.
study: divergence
seed: 1
replicates: 2000
n: 10000
grid:
  rate: {from: 1.5, to: 5, by: 0.5}
p: exponential(3)
q: exponential(rate)
methods: [monte_carlo, quadratic]
