"""The grids that ``grids.py`` times."""

from dataclasses import dataclass, field
from typing import Any

NODE = {"gnn.layer_type": "gcnconv", "gnn.layers_mp": 2, "gnn.dropout": 0.5}
GRAPH = {
    "dataset.task": "graph",
    "dataset.split_mode": "cv-stratifiedkfold-10",
    "gnn.layer_type": "ginconv",
    "gnn.layers_mp": 3,
    "train.batch_size": 32,
    "optim.base_lr": 0.003,
}
SHARED = {
    "gnn.dim_inner": 64,
    "gnn.l2norm": False,
    "train.eval_period": 1,
    "metric_best": "accuracy",
}
MOLECULES = {
    "dataset.format": "OGB",
    "dataset.split_mode": "standard",
    "dataset.node_encoder": True,
    "dataset.node_encoder_bn": False,
    "metric_best": "auc",
    "train.batch_size": 128,
}
DCC = {"gnn.layer_type": "dccconv", "gnn.layers_pre_mp": 1, "gnn.layers_mp": 2, "gnn.dim_inner": 32}
ADC = {
    "gnn.stage_type": "adc",
    "gnn.layers_pre_mp": 1,
    "gnn.layers_mp": 3,
    "gnn.dropout": 0.2,
    "optim.base_lr": 0.002,
}
GCN = {"model.type": "gcn", "gnn.batchnorm": False, "gnn.layers_mp": 2, "gnn.dropout": 0.5}
FEW_LABELS = GCN | {"dataset.split_mode": "ledf"}
POOLER = {"model.graph_pooling": "sinkhorn", "gnn.head": "sinkhorn"}

NODE_LAYERS = {"gnn.layer_type": ["gcnconv", "sageconv"]}
GRAPH_LAYERS = {"gnn.layer_type": ["gcnconv", "ginconv"]}
RATES = {"optim.base_lr": [0.003, 0.01]}
SEARCH = {
    "optim.base_lr": [0.001, 0.003, 0.01, 0.03, 0.1],
    "optim.weight_decay": [0.0, 0.00005, 0.0005, 0.005, 0.05],
    "gnn.dropout": [0.2, 0.5],
    **NODE_LAYERS,
}


@dataclass(frozen=True)
class Workload:
    """A grid whose last row varies fastest. Peers train its first ``sample`` designs once."""

    dataset: str
    base: dict[str, Any]
    epochs: int
    rows: dict[str, list[Any]] = field(default_factory=dict)
    repeat: int = 10
    sample: int = 2


WORKLOADS = {
    "texas": Workload("Texas", NODE, 200, RATES | NODE_LAYERS),
    "cora": Workload("Cora", NODE, 200, RATES | NODE_LAYERS),
    "cora-one-seed": Workload("Cora", NODE, 200, RATES | NODE_LAYERS, repeat=1),
    "cora-ledf": Workload("Cora", NODE | {"gnn.head": "ledf", "dtps.k": 2}, 200, RATES, sample=1),
    "squirrel": Workload("Squirrel", NODE, 50, NODE_LAYERS),
    "cs": Workload("CS", NODE, 20, NODE_LAYERS),
    "pubmed-gcn": Workload("PubMed", FEW_LABELS, 200, RATES, repeat=2, sample=1),
    "cs-gcn": Workload("CS", FEW_LABELS, 200, RATES, repeat=2, sample=1),
    "cora-1000": Workload("Cora", NODE, 200, SEARCH),
    "mutag": Workload("TU_MUTAG", GRAPH, 100, GRAPH_LAYERS),
    "proteins": Workload("TU_PROTEINS", GRAPH, 30, GRAPH_LAYERS),
    "proteins-dcc": Workload("TU_PROTEINS", GRAPH | DCC | POOLER, 15, RATES, sample=1),
    "proteins-adc": Workload("TU_PROTEINS", GRAPH | ADC, 10, RATES, repeat=5, sample=1),
    "nci1-adc": Workload("TU_NCI1", GRAPH | ADC, 4, RATES, repeat=5, sample=1),
    "nci1": Workload("TU_NCI1", GRAPH, 10, GRAPH_LAYERS),
    "dd": Workload("TU_DD", GRAPH, 6, GRAPH_LAYERS, repeat=5),
    "molhiv": Workload("ogbg-molhiv", GRAPH | MOLECULES, 3, GRAPH_LAYERS, repeat=5),
}
