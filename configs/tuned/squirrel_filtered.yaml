# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: Squirrel_filtered}
gnn: {layers_mp: 5, dim_inner: 64, dropout: 0.2}
backbone: {residual: True, input_dropout: 0.8}
optim: {weight_decay: 1.0e-3}
ledf: {q1: 2, q2: 2}
