# The best on validation of the designs that docs/ledf.md lists.
extends: ../ledf/base.yaml
dataset: {name: PubMed}
model: {type: appnp}
gnn: {dropout: 0.8}
optim: {first_weight_decay: 2.0e-3}
ledf: {q1: 4, q2: 5}
dtps: {k: 10}
