# The rivals on MUTAG, each near a setting that its authors give, but all for 100 epochs.
# Where they give a range or nothing, the value is our choice, made before any run.
extends: mutag.yaml
train:
  patience: 0
optim:
  scheduler: none
  max_epoch: 100
lookup:
  - match: [preset.model]
    set: [gnn.dim_inner, gnn.layers_mp, gnn.dropout, optim.base_lr, optim.weight_decay, train.batch_size]
    rows:
      - [gsapool_mid, 128, any, 0.5, 0.0005, 0.0001, 32]
      - [sep_g, 128, any, 0.5, 0.0005, 0.0001, 32]
      - [gmt, 128, 3, 0.5, 0.0005, 0.0001, 32]
      - [asap, 64, any, 0.3, 0.001, 0.0005, 32]
      - [diffpool, 64, 3, 0.0, 0.001, 0.0, 32]
      - [cluster_gt, 32, any, 0.5, 0.0005, 0.00001, 64]
      - [gknn, 16, 2, 0.0, 0.005, 0.0, 16]
      - [unionsnn, 106, 4, 0.0, 0.001, 0.0, 20]
      - [grit, 32, 2, 0.2, 0.002, 0.0, 32]
      - [subgraphormer, 24, 2, 0.2, 0.002, 0.0, 32]
      - [mlp_mixer, 32, 2, 0.2, 0.002, 0.0, 32]
      - [graph_mamba, 32, 2, 0.2, 0.002, 0.0, 32]
  - match: [preset.model]
    set: [patches.count, patches.binary, pool.clusters]
    rows:
      - [cluster_gt, 8, true, any]
      - [mlp_mixer, 8, any, any]
      - [gmt, any, any, 7]
      - [diffpool, any, any, 7]
      - [enahpool, any, any, 8]
