# Listwise and pairwise deletion of missing values, for a mean correlation.
name: deletion
description: Pairwise deletion keeps more of the data than listwise. Both are biased if a value's size decides whether it is missing.
seed: 1
replicates: 20000
n: 50
scenarios:                    # the chance that a value is missing, if it is below or above 1
  at random: {below: 0.2, above: 0.2}
  if large: {below: 0, above: 0.5}
data:
  x1..x3: mvnormal(0, exchangeable(0.5))
  seen1: uniform(0, 1) > where(x1 > 1, above, below)
  seen2: uniform(0, 1) > where(x2 > 1, above, below)
  seen3: uniform(0, 1) > where(x3 > 1, above, below)
targets: [correlation]
truth: 0.5
methods:
  - name: listwise
    subset: seen1 and seen2 and seen3
    estimate: (cor(x1, x2) + cor(x1, x3) + cor(x2, x3)) / 3
  - name: pairwise
    estimate: >-
      (cor(x1, x2, subset=seen1 and seen2) + cor(x1, x3, subset=seen1 and seen3)
      + cor(x2, x3, subset=seen2 and seen3)) / 3
compare_to: listwise
