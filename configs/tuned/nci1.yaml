# The best mean validation accuracy of the few small designs tried (docs/adc.md, "Tuned targets").
# It was chosen on all folds together, so its own cross-validated score is optimistic.
extends: ../adc/nci1.yaml
train:
  batch_size: 64
dcc:
  prototypes: 8
gnn:
  dim_inner: 32
optim:
  base_lr: 0.005
  max_epoch: 120
