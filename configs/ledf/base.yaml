# LEDF-GNN as its paper trains it. The files named below fill in what depends on the dataset or
# the backbone, so a grid or the command line may change dataset.name and model.type freely.
extends: [tables/datasets.yaml, tables/table4.yaml, tables/methods.yaml]
dataset:
  name: Cora
  to_undirected: True
model:
  type: gcn
gnn:
  head: ledf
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
