# What holds unless a table says otherwise. The paper gives the width, dropout, rate and decay.
dataset:
  to_undirected: True
gnn:
  layers_mp: 2
  dim_inner: 128
  dropout: 0.5
  batchnorm: False
  l2norm: False
backbone:
  input_dropout: 0.5
train:
  patience: 50
optim:
  base_lr: 0.01
  weight_decay: 5.0e-4
  scheduler: none
  max_epoch: 200
