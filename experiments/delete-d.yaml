# Leave-one-out cross-validation overfits, and leaving out most of the rows does not.
name: delete-d
description: The share choosing the true model, as in Shao (1993), on a fixed design with skewed and correlated columns.
study: selection
seed: 1
replicates: 10000
n: 40
scenarios:
  one slope: {b1: 0, b4: 0, slopes: y ~ x3}
  three slopes: {b1: 9, b4: 8, slopes: y ~ x1 + x3 + x4}
data:
  size: exp(qnorm((row - 0.5) / n))
  x1: size * (1 + 7 * row % 11) / 20
  x2: size * (1 + 5 * row % 13) / 20
  x3: size * (1 + 3 * row % 7) / 10
  x4: size * (1 + 11 * row % 17) / 30
  y: 2 + b1 * x1 + 4 * x3 + b4 * x4 + normal(0, 1)
candidates: {subsets: y ~ x1 + x2 + x3 + x4}
true_model: slopes
criteria: [aic, bic, loocv, {name: 10-fold, cv: 10}, {name: leave out 25, cv: {leave_out: 25, splits: 80}}]
risk: true
