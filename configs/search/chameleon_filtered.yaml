# A GCN to tune on filtered Chameleon, over its ten splits: graphgym-ext tune --repeat 10
dataset:
  name: Chameleon_filtered
  to_undirected: true
gnn:
  layer_type: gcnconv
