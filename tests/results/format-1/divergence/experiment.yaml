name: divergence
study: divergence
replicates: 24
n: 100
p: exponential(3)
q: exponential(4)
methods:
- monte_carlo
- control_variate
- quadratic
