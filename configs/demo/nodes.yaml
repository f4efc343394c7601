# scikit-learn's digits as a nearest-neighbour graph, with three labels a class. No download.
dataset:
  name: Digits
  split_mode: per-class
  train_per_class: 3
model:
  type: gcn
gnn:
  dim_inner: 32
  dropout: 0.5
  batchnorm: false
  l2norm: false
dtps:
  k: 5
optim:
  max_epoch: 100
