# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: Chameleon_filtered}
model: {type: gnn}
gnn: {head: node, layer_type: gcnconv, layers_mp: 5, dim_inner: 512, dropout: 0.6}
backbone: {input_dropout: 0.0}
train: {patience: 100}
optim: {base_lr: 0.005, weight_decay: 1.0e-3}
