# About 500K parameters, trained as GIN+ is. Run with `--repeat 5`.
extends: molhiv.yaml
dataset:
  name: Peptides-func
rwse:
  steps: 32
  dim: 28
train:
  batch_size: 16
gnn:
  head: mlp_graph
  layers_post_mp: 3
  dim_inner: 240
  act: gelu
  dropout: 0.2
optim:
  base_lr: 5.0e-4
  weight_decay: 0.0
  max_epoch: 300
