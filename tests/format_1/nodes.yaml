accelerator: cpu
tensorboard_agg: false
dataset: {format: files, name: own, split: [0.5, 0.25, 0.25]}
gnn: {dim_inner: 4, dropout: 0.2}
ledf: {q1: 2, q2: 2, depth: 1}
dtps: {k: 2}
optim: {max_epoch: 3}
