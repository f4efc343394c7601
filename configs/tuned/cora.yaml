# GCNII as released, without LEDF. With NDLS it led on validation: see docs/ledf.md.
extends: ../ledf/base.yaml
dataset: {name: Cora}
model: {type: gcnii}
gnn: {head: node}
