extends: base.yaml
dataset:
  name: TU_IMDB-BINARY
