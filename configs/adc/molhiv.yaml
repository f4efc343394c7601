# About 500K parameters, trained as GIN+ is. Run with `--repeat 5`.
out_dir: results
dataset:
  format: PyG
  name: ogbg-molhiv
  task: graph
  node_encoder: true
  node_encoder_name: Atom+RWSE
  node_encoder_bn: false
  edge_encoder: true
  edge_encoder_name: Bond
  edge_encoder_bn: false
rwse:
  steps: 20
  dim: 16
train:
  batch_size: 32
model:
  graph_pooling: mean
  budget: 500000
gnn:
  head: san_graph
  layers_mp: 3
  dim_inner: 256
  stage_type: skipsum
  layer_type: gineconv
  att_heads: 4
  batchnorm: false
  l2norm: false
  dropout: 0.0
optim:
  optimizer: adamW
  base_lr: 1.0e-4
  weight_decay: 1.0e-5
  scheduler: cosine_with_warmup
  num_warmup_epochs: 5
  clip_grad_norm: true
  max_epoch: 100

preset:
  model: adc
presets:
  # Every model has three layers. The adc stage's first convolution is not counted in layers_mp.
  model:
    adc: {gnn.stage_type: adc, gnn.layers_mp: 2, dcc.conv: gineconv}
    gin_plus: {gnn.layer_type: gineconv}
    gin: {gnn.layer_type: ginconv, dataset.edge_encoder: false}
    gcn: {gnn.layer_type: gcnconv, dataset.edge_encoder: false}
    gatedgcn_vn: {gnn.layer_type: gatedgcnconv, gnn.stage_type: virtualnode}
    gps: {gnn.stage_type: gps, gnn.batchnorm: true}
