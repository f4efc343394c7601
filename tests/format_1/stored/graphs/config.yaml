accelerator: cpu
agmixup:
  beta: 2.0
  enable: false
  gamma: 3.0
  hops: 2
  weight: 1.0
appnp:
  alpha: 0.1
  steps: 10
backbone:
  input_dropout: 0.0
  residual: false
benchmark: false
bn:
  eps: 1.0e-05
  mom: 0.1
borf:
  add: 20
  remove: 10
  rounds: 3
cfg_dest: config.yaml
comfy:
  add: 100
  remove: 0
  seed: 0
csbm:
  classes: 4
  degree: 8.0
  features: 64
  homophily: 0.5
  nodes: 1000
  seed: 0
  signal: 1.0
custom_metrics: []
dataset:
  arguments: []
  cache_dir: ''
  cache_load: false
  cache_save: false
  category_columns: []
  dir: ./datasets
  directed: false
  edge_dim: 128
  edge_encoder: false
  edge_encoder_bn: true
  edge_encoder_name: Bond
  edge_message_ratio: 0.8
  edge_negative_sampling_ratio: 1.0
  edge_train_mode: all
  encoder: true
  encoder_bn: true
  encoder_dim: 128
  encoder_name: db
  encodings:
  - utf-8
  - utf-8-sig
  - utf-16
  - cp1252
  format: PyG
  ignore_columns: []
  label_column: none
  label_table: none
  location: local
  missing_label: auto
  name: DigitGraphs
  node_encoder: false
  node_encoder_bn: true
  node_encoder_name: Atom
  normalize_features: false
  remove_feature: false
  resample_disjoint: false
  resample_negative: false
  shuffle_split: true
  split:
  - 0.8
  - 0.1
  - 0.1
  split_index: -1
  split_mode: cv-stratifiedkfold-5
  task: graph
  task_type: classification
  test_size: 1000
  to_undirected: false
  train_per_class: 20
  transductive: false
  transform: none
  tu_simple: true
  val_size: 500
dcc:
  aggregate: auto
  assignment: sinkhorn
  aux_weight: 1.0
  conv: auto
  heads: 1
  interaction: attention
  iterations: 3
  prototypes: 2
  tau: 0.3
  temperature: 0.1
devices: 1
dtps:
  gamma: 0.1
  k: 10
  similarity: lsc
  symmetric: true
gcnii:
  alpha: 0.1
  theta: 0.5
  weight_decay: 0.01
gnn:
  act: relu
  agg: add
  att_final_linear: false
  att_final_linear_bn: false
  att_heads: 1
  batchnorm: true
  clear_feature: true
  dim_inner: 4
  dropout: 0.0
  head: sinkhorn
  keep_edge: 0.5
  l2norm: true
  layer_type: generalconv
  layers_mp: 1
  layers_post_mp: 1
  layers_pre_mp: 0
  msg_direction: single
  normalize_adj: false
  self_msg: concat
  skip_every: 1
  stage_type: adc
gpu_mem: false
irc:
  epsilon: 0.1
  steps: 2
jknet:
  mode: mean
ledf:
  depth: 3
  epsilon: 0.1
  fusion: deep
  q1: 10
  q2: 10
  topology: dual
mem:
  inplace: false
metric_agg: argmax
metric_best: auto
model:
  budget: 0
  edge_decoding: dot
  graph_pooling: sinkhorn
  loss_fun: cross_entropy
  match_upper: true
  size_average: mean
  thresh: 0.5
  type: gnn
name_tag: ''
ndls:
  epsilon: 0.03
  label_epsilon: 0.05
  label_steps: 10
  steps: 200
num_threads: 1
num_workers: 0
optim:
  base_lr: 0.01
  batch_accumulation: 1
  clip_grad_norm: false
  clip_grad_norm_value: 1.0
  first_weight_decay: -1.0
  lr_decay: 0.1
  max_epoch: 2
  min_lr: 0.0
  momentum: 0.9
  num_warmup_epochs: 50
  optimizer: adam
  reduce_factor: 0.1
  schedule_patience: 10
  scheduler: cos
  steps:
  - 30
  - 60
  - 90
  weight_decay: 0.0005
out_dir: stored
pool:
  clusters: 16
  ratio: 0.5
  steps: 3
print: both
rewire:
  method: none
round: 4
rwse:
  dim: 16
  steps: 0
seed: 0
share:
  dim_in: 1
  dim_out: 1
  num_splits: 1
tensorboard_agg: false
tensorboard_each_run: false
train:
  auto_resume: false
  batch_size: 256
  ckpt_best: true
  ckpt_clean: true
  ckpt_period: 100
  enable_ckpt: true
  epoch_resume: -1
  eval_period: 1
  iter_per_epoch: 32
  neighbor_sizes:
  - 20
  - 15
  - 10
  - 5
  node_per_graph: 32
  path: auto
  patience: 0
  radius: extend
  sample_node: false
  sampler: full_batch
  skip_train_eval: false
  walk_length: 4
val:
  node_per_graph: 32
  radius: extend
  sample_node: false
  sampler: full_batch
view_emb: false
