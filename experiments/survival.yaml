# Exponential, Weibull and Cox regressions of censored Weibull times.
name: survival
description: The exponential model assumes a constant hazard, so its hazard ratio is biased where the hazard rises. The other two agree.
seed: 1
replicates: 20000
n: 300
data:
  x: bernoulli(0.5)
  # The hazard at time t is 0.1 * 1.5 * t^0.5 * exp(-0.5 * x), and the study ends at 5.
  t: weibull(1.5, (0.1 * exp(-0.5 * x))^(-1 / 1.5))
  time: min(t, 5)
  event: t < 5
model: Surv(time, event) ~ x
family: cox
targets: [x]
truth: -0.5
methods:
  - {name: exponential, family: exponential, se: observed}
  - {name: weibull, family: weibull, se: observed}
  - {name: cox, se: observed}
