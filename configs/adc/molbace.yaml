extends: molhiv.yaml
dataset:
  name: ogbg-molbace
