extends: base.yaml
dataset:
  name: Cora
model:
  type: gin
