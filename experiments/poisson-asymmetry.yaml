# KL between two Poissons depends on its direction.
name: poisson-asymmetry
description: KL(poisson(3), poisson(5)) is 0.468, and the reverse is 0.554.
study: divergence
seed: 1
replicates: 10000
n: 1000
scenarios:
  from 3 to 5: {a: 3, b: 5}
  from 5 to 3: {a: 5, b: 3}
p: poisson(a)
q: poisson(b)
methods: [monte_carlo, control_variate]
