import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.gnn import GNN
from torch_geometric.utils import erdos_renyi_graph

from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import activate


@pytest.fixture
def build():
    """Returns a function from config keys to GraphGym's own, unmodified network."""

    def make(keys, dim_in=5, dim_out=3):
        activate(resolve({"dataset.name": "DigitGraphs", "gnn.dim_inner": 8, **keys}))
        cfg.share.dim_in, cfg.share.dim_out = dim_in, dim_out
        torch.manual_seed(0)
        return GNN(dim_in, dim_out)

    return make


@pytest.fixture
def batch():
    torch.manual_seed(1)
    graphs = []
    for label, n in enumerate([19, 1, 6]):
        edge_index = erdos_renyi_graph(n, 0.4)
        edge_attr = torch.randn(edge_index.size(1), 2)
        graphs.append(Data(torch.randn(n, 5), edge_index, edge_attr, torch.tensor([label])))
    return Batch.from_data_list(graphs)
