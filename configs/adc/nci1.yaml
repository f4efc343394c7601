extends: base.yaml
dataset:
  name: TU_NCI1
