name: failures
replicates: 40
n: 10
data:
  x: normal(0, 1)
  y: bernoulli(expit(3 * x))
model: y ~ x
family: logistic
targets:
- x
methods:
- fisher
- likelihood_ratio
