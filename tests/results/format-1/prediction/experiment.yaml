name: prediction
replicates: 24
n: 20
grid:
  g:
  - 0
data:
  x: normal(0, 1)
  y: normal(1 + 0.5 * x, exp(g * x))
model: y ~ x
predict:
  x:
  - 0
  - 1
methods:
- fisher
- plug_in
