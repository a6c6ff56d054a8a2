name: unfinished
replicates: 24
keep: 8
n: 10
grid:
  m:
  - 0
  - 1
data:
  y: normal(m, 1)
targets:
- mean(y)
methods:
- fisher
