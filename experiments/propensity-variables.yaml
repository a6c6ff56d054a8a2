# Brookhart and others: which variables belong in a propensity score.
name: propensity-variables
description: The confounder removes the bias, a cause of the outcome alone lowers the variance, and a cause of the treatment alone raises it.
seed: 1
replicates: 2000
n: 500
data:                         # x1 is the confounder, x2 causes only the outcome y, and x3 only the treatment a
  x1..x3: normal(0, 1)
  a: bernoulli(pnorm(0.5 * x1 + 0.75 * x3))
  y: poisson(exp(0.5 + 4 * (expit(3 * x1) - 0.5) + x2 + 0.5 * a))
steps:
  on_x1: {model: a ~ x1, family: probit}
  on_x2: {model: a ~ x2, family: probit}
  on_x3: {model: a ~ x3, family: probit}
  on_both: {model: a ~ x1 + x2, family: probit}
targets: [a]
truth: 0.5
methods:                      # a cubic spline in the score, with knots at each sample's quartiles
  - {name: x1, model: "y ~ a + bs(fitted(on_x1), df=7)", family: poisson}
  - {name: x2, model: "y ~ a + bs(fitted(on_x2), df=7)", family: poisson}
  - {name: x3, model: "y ~ a + bs(fitted(on_x3), df=7)", family: poisson}
  - {name: x1 + x2, model: "y ~ a + bs(fitted(on_both), df=7)", family: poisson}
compare_to: x1
