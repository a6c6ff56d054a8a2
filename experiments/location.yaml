# Point estimators: the mean, two trimmed means and the median of skewed data.
name: location
description: Trimming steadies an estimate of a skewed mean, at the price of a bias that more data do not remove.
seed: 1
replicates: 20000
grid:
  n: [30, 60, 120, 240]
data:
  y: chisq(3)
targets: [centre]
truth: mean(y)                # the population's, which is 3
methods:
  - {name: mean, estimate: mean(y)}
  - {name: trim 10%, estimate: "trimmed_mean(y, 0.1)"}
  - {name: trim 20%, estimate: "trimmed_mean(y, 0.2)"}
  - {name: median, estimate: median(y)}
compare_to: mean
