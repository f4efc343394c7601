# Each of scikit-learn's digits as a graph of its pixels, in five folds. No download.
dataset:
  name: DigitGraphs
  task: graph
  split_mode: cv-stratifiedkfold-5
model:
  budget: 20000  # Each design gets the width that gives it this many parameters.
gnn:
  layer_type: ginconv
  layers_pre_mp: 1
  l2norm: false
dcc:
  prototypes: 8
train:
  batch_size: 64
optim:
  base_lr: 0.005
  max_epoch: 15
