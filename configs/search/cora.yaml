# A GCN to tune on Cora's public split.
dataset:
  name: Cora
model:
  type: gcn
