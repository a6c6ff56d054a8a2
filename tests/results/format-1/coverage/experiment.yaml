name: coverage
replicates: 24
n: 20
grid:
  g:
  - 0
  - 0.5
data:
  x: normal(0, 1)
  y: normal(1 + 0.5 * x, exp(g * x))
model: y ~ x
targets:
- x
curve:
  x:
  - 0
  - 1
level:
- 0.9
- 0.95
joint: 'True'
compare_to: fisher
methods:
- fisher
- hc3
- name: pairs
  bootstrap: pairs
  resamples: 99
