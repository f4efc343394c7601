"""SEP-G, from "Structural Entropy Guided Graph Hierarchical Pooling" (Wu et al.)."""

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.nn.functional import one_hot
from torch_geometric.utils import coalesce, remove_self_loops, scatter

from graphgym_ext.nn.blocks import GCN, perceptron
from graphgym_ext.nn.graphs import Graphs

_DEGREES = 32  # Higher ones count as the last.


def merge(graphs: Graphs, clusters: Tensor) -> tuple[Graphs, Tensor]:
    """Sums nodes into the clusters that each graph numbers. Also returns each node's new row."""
    names, row = (graphs.starts() + clusters).unique(return_inverse=True)
    edges = coalesce(remove_self_loops(row[graphs.edge_index])[0], num_nodes=len(names))
    x, batch = scatter(graphs.x, row, 0, len(names)), graphs.batch[names]
    return Graphs(x, edges, batch, graphs.size), row


class SEPG(Module):
    """A GCN at each level of the ``tree`` that ``transforms.CodingTree`` finds."""

    plain_only = "the coarse graph's size depends on the data"

    def __init__(self, in_channels: int, channels: int, out_channels: int, dropout: float) -> None:
        super().__init__()
        self.convs = ModuleList(
            GCN(w, channels) for w in (in_channels + _DEGREES, channels, channels)
        )
        self.head = perceptron(
            [3 * channels, channels, max(1, channels // 2), out_channels], dropout
        )

    def forward(self, graphs: Graphs, tree: Tensor) -> Tensor:
        degree = graphs.edge_index[1].bincount(minlength=len(tree)).clamp_max(_DEGREES - 1)
        graphs, sums = graphs._replace(x=torch.cat([graphs.x, one_hot(degree, _DEGREES)], 1)), []
        for depth, conv in enumerate(self.convs):
            if depth:
                graphs, row = merge(graphs, tree[:, depth - 1])
                tree = scatter(tree, row, 0, len(graphs.x), "max")
            graphs = graphs._replace(x=conv(graphs).relu())
            sums.append(graphs.total())
        return self.head(torch.cat(sums, 1))
