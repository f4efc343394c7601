# For a table of SMILES and labels: GINE on OGB's atom and bond features. Set dataset.name.
dataset:
  format: files
  task: graph
  node_encoder: true
  node_encoder_name: Atom
  edge_encoder: true
  edge_encoder_name: Bond
train:
  batch_size: 32
  patience: 30
model:
  graph_pooling: mean
gnn:
  layers_mp: 4
  layers_post_mp: 2
  dim_inner: 64
  stage_type: skipsum
  layer_type: gineconv
  l2norm: false
  dropout: 0.1
optim:
  base_lr: 0.002
  weight_decay: 1.0e-5
  max_epoch: 100

preset:
  model: gine
presets:
  # Both have four layers. The adc stage's first convolution is not counted in layers_mp.
  model:
    gine: {gnn.layer_type: gineconv}
    adc: {gnn.stage_type: adc, gnn.layers_mp: 3}
