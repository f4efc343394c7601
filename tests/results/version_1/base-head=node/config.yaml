dataset:
  name: Cora
  split_index: -1
gnn:
  head: node
round: 4
seed: 0
