extends: base.yaml
dataset:
  name: TU_MUTAG
