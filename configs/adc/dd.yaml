extends: base.yaml
dataset:
  name: TU_DD
