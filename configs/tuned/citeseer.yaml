# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: CiteSeer}
model: {type: mlp}
ledf: {q1: 10, q2: 10}
dtps: {k: 5, gamma: 0.3}
