extends: base.yaml
dataset:
  name: TU_COLLAB
