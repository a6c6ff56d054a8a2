# The n for 80% power in a two-sample t test. The noncentral t gives 788, 260, 128 and 52.
name: sample-size
description: The rows in all that the two-sample t test needs to detect a difference of so many standard deviations, 80% of the time.
seed: 1
replicates: 25600             # the power is then known to 0.0025
grid:
  effect: [0.2, 0.35, 0.5, 0.8]
solve:
  n: {so_that: rejection == 0.8, between: [8, 100000], step: 2}
data:
  treated: row > n / 2
  y: normal(effect * treated, 1)
model: y ~ treated
targets: [treated]
hypothesis: {treated: 0}
methods: [fisher]
