# A GCN to tune on filtered Squirrel, over its ten splits: graphgym-ext tune --repeat 10
dataset:
  name: Squirrel_filtered
  to_undirected: true
model:
  type: gcn
