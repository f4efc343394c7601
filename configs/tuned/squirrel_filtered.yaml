# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: Squirrel_filtered, normalize_features: True}
gnn: {layers_mp: 3, dim_inner: 64, dropout: 0.7}
backbone: {input_dropout: 0.0}
optim: {weight_decay: 1.0e-3}
ledf: {q1: 2, q2: 2}
