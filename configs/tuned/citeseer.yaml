# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: CiteSeer}
model: {type: gcnii}
gnn: {layers_mp: 16, dim_inner: 64}
ledf: {q1: 4, q2: 2}
