extends: base.yaml
dataset:
  name: Cora
model:
  type: appnp
