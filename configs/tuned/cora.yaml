# The best on validation of the designs that docs/ledf.md lists: GCNII as released, without LEDF.
extends: ../ledf/base.yaml
dataset: {name: Cora}
model: {type: gcnii}
gnn: {head: node}
