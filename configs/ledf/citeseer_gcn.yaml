extends: base.yaml
dataset:
  name: CiteSeer
model:
  type: gcn
