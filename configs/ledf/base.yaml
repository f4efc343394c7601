# LEDF-GNN as its paper trains it. The tables fill in what depends on the dataset or the backbone,
# so a grid or the command line may change dataset.name and model.type freely. A value set here,
# or in a file that extends this one, wins over the tables.
extends:
  - tables/training.yaml
  - tables/datasets.yaml
  - tables/table4.yaml
  - tables/methods.yaml
dataset:
  name: Cora
model:
  type: gcn
gnn:
  head: ledf
