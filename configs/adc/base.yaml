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
    # The rest are as their papers have them. docs/rivals.md gives each one's gaps.
    gcn_plus: &plus
      model.type: custom_gnn
      gnn.layer_type: gcne
      gnn.stage_type: stack
      gnn.layers_pre_mp: 0
      gnn.residual: true
      gnn.ffn: true
      dataset.node_encoder: true
      dataset.node_encoder_name: LinearNode+RWSE
      dataset.node_encoder_bn: false
      rwse.steps: 16
      rwse.dim: 8
    gin_plus: {<<: *plus, gnn.layer_type: gine}
    gatedgcn_plus: {<<: *plus, gnn.layer_type: gatedgcn}
    gatedgcn: {model.type: custom_gnn, gnn.layer_type: gatedgcn, gnn.stage_type: stack, gnn.residual: true}
    vn_g: {gnn.stage_type: vn_g, gnn.layer_type: gatedgcn, gnn.residual: true}
    grit: {gnn.stage_type: grit, gnn.layers_pre_mp: 0, model.graph_pooling: mean}
    subgraphormer:
      gnn: {stage_type: subgraphormer, layers_pre_mp: 0, layers_mp: 3, layers_post_mp: 2, dim_inner: 60}
      model.graph_pooling: mean
    graph_mamba:
      gnn: {stage_type: graph_mamba, layers_pre_mp: 0, layers_mp: 3}
      dataset: {node_encoder: true, node_encoder_name: LapPE, node_encoder_bn: false}
      lappe: {layers: 2, laplacian: none, dim: 8}
      model.graph_pooling: mean
    unionsnn: &whole
      model.type: unionsnn
      gnn.layer_type: generalconv
      gnn.stage_type: stack
      gnn.layers_pre_mp: 0
    gmt: {<<: *whole, model.type: gmt, gnn.layers_mp: 3}
    diffpool: {<<: *whole, model.type: diffpool, gnn.layers_mp: 3, pool.ratio: 0.25}
    asap: {<<: *whole, model.type: asap, pool.levels: 3}
    gsapool_mid: {<<: *whole, model.type: gsapool_mid, pool.levels: 3}
    sep_g: {<<: *whole, model.type: sep_g}
    enahpool: {<<: *whole, model.type: enahpool, pool.ratio: 0.25}
    cluster_gt: {<<: *whole, model.type: cluster_gt, rwse.steps: 8}
    mlp_mixer: {<<: *whole, model.type: mlp_mixer, rwse.steps: 16, patches.count: 32}
    gknn: {<<: *whole, model.type: gknn, gnn.layers_mp: 2}
  ablation:
    full: {dcc.assignment: sinkhorn, dcc.interaction: attention}
    no_sinkhorn: {dcc.assignment: softmax}
    no_attention: {dcc.interaction: adjacency}
    no_high_level: {dcc.interaction: none}
