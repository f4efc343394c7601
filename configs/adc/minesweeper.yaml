# DCC for node classification on one large graph. `--repeat 10` runs the dataset's ten splits.
out_dir: results
dataset:
  format: PyG
  name: Minesweeper
  task: node
train:
  patience: 50
gnn:
  layers_pre_mp: 1
  layers_mp: 4
  dim_inner: 64
  stage_type: skipsum
  layer_type: sageconv
  batchnorm: true
  l2norm: false
dcc:
  conv: sageconv
optim:
  optimizer: adam
  base_lr: 0.01
  weight_decay: 0.0
  scheduler: cos
  max_epoch: 300

preset:
  model: adc
presets:
  model:
    adc: {gnn.stage_type: adc, gnn.layers_mp: 3}
    dcc: {gnn.layer_type: dccconv}
    sage: {gnn.layer_type: sageconv}
