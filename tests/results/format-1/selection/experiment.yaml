name: selection
study: selection
replicates: 24
n: 20
data:
  x1..x2: normal(0, 1)
  y: normal(x1, 1)
candidates:
  subsets: y ~ x1 + x2
true_model: y ~ x1
risk: 'True'
