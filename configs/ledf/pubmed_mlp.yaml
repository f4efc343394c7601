extends: base.yaml
dataset:
  name: PubMed
model:
  type: mlp
