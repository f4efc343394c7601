# ADC-GNN, and what it is compared with, on the TU datasets. Each dataset's file extends this one.
# `--repeat 10` is one pass of 10-fold cross-validation, and `--repeat 100` is the paper's ten.
out_dir: results
dataset:
  format: PyG
  name: TU_PROTEINS
  task: graph
  split_mode: cv-stratifiedkfold-10
train:
  batch_size: 32
  patience: 50
model:
  graph_pooling: add
gnn:
  layers_pre_mp: 1
  layers_mp: 4
  layers_post_mp: 1
  dim_inner: 64
  stage_type: skipsum
  layer_type: ginconv
  att_heads: 4
  batchnorm: true
  l2norm: false
  dropout: 0.2
optim:
  optimizer: adam
  base_lr: 0.002
  weight_decay: 1.0e-4
  scheduler: cos
  max_epoch: 200

preset:
  model: adc
presets:
  # Every model has four layers. The adc stage's first convolution is not counted in layers_mp.
  model:
    adc: {gnn.stage_type: adc, gnn.layers_mp: 3}
    gin: {gnn.layer_type: ginconv}
    gcn: {gnn.layer_type: gcnconv}
    gatedgcn_vn: {gnn.layer_type: gatedgcnconv, gnn.stage_type: virtualnode}
    gps: {gnn.stage_type: gps}
    gmt: {gnn.layer_type: gcnconv, model.graph_pooling: gmt}
    diffpool: {gnn.layer_type: sageconv, model.graph_pooling: diffpool}
    asap: {gnn.layer_type: gcnconv, model.graph_pooling: asap}
  ablation:
    full: {dcc.assignment: sinkhorn, dcc.interaction: attention}
    no_sinkhorn: {dcc.assignment: softmax}
    no_attention: {dcc.interaction: adjacency}
    no_high_level: {dcc.interaction: none}
