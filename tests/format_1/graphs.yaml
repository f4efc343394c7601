accelerator: cpu
tensorboard_agg: false
dataset: {name: DigitGraphs, split_mode: cv-stratifiedkfold-5}
model: {graph_pooling: sinkhorn}
gnn: {dim_inner: 4, stage_type: adc, layers_mp: 1}
dcc: {prototypes: 2, heads: 1}
train: {batch_size: 256}
optim: {max_epoch: 2}
