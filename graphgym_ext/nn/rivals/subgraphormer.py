"""Subgraphormer, from "Unifying Subgraph GNNs and Graph Transformers via Graph Products"
(Bar-Shalom et al.), without its optional positional encoding."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Embedding, Linear, Module, ModuleList, Parameter
from torch.nn.functional import one_hot
from torch_geometric.nn import GATConv
from torch_geometric.utils import index_to_mask, scatter

from graphgym_ext.nn.graphs import Graphs, pairs
from graphgym_ext.ops.sparse import adjacency

_FAR = 5  # Longer distances count as this, and no path as one more.
_DRAWS = 3


class Subgraphormer(Module):
    """Holds a state for each node in a copy of the graph for each root. Returns a node's mean.

    Args:
        channels: A multiple of three times ``heads``.
        edges: Whether attention reads the edges' features.
        share: The share of nodes that are roots. An evaluation averages three fixed draws.
    """

    plain_only = "the number of pairs depends on the data"

    def __init__(
        self,
        channels: int,
        num_layers: int,
        heads: int = 4,
        dropout: float = 0.0,
        edges: bool = False,
        share: float = 1.0,
    ) -> None:
        super().__init__()
        self.share, self.pair_floats = share, math.ceil(24 * channels * num_layers * share)
        self.distance = Embedding(_FAR + 2, channels)
        self.layers = ModuleList(_Layer(channels, heads, dropout, edges) for _ in range(num_layers))

    def forward(self, graphs: Graphs) -> Graphs:
        x, places = graphs.x, graphs.places()
        if self.share == 1:
            return graphs._replace(
                x=self._rooted(graphs, torch.ones_like(places, dtype=torch.bool))
            )
        if self.training:
            draws = torch.rand(len(x), 1, device=x.device)
        else:
            noise = np.random.RandomState(0).rand(int(places.max()) + 1, _DRAWS)
            draws = torch.from_numpy(noise).to(x.device)[places]
        kept = places < (self.share * graphs.counts()).ceil()[graphs.batch]
        orders = (graphs.batch[:, None] + draws.double()).argsort(0)[kept].unbind(1)
        outs = [self._rooted(graphs, index_to_mask(order, len(x))) for order in orders]
        return graphs._replace(x=torch.stack(outs).mean(0))

    def _rooted(self, graphs: Graphs, is_root: Tensor) -> Tensor:
        edges, batch, places, size = graphs.edge_index, graphs.batch, graphs.places(), graphs.size
        roots, length = is_root.nonzero()[:, 0], graphs.counts()[batch] * is_root
        first = length.cumsum(0) - length  # The state of root s and node v is first[s] + places[v].
        root, node = pairs(batch[roots], batch, size)
        copy, inner = pairs(batch[roots], batch[edges[0]], size)
        between = is_root[edges].all(0).nonzero()[:, 0]
        outer, shared = pairs(batch[edges[0, between]], batch, size)
        outer = between[outer]
        within = first[roots[copy]] + places[edges[:, inner]]
        across = first[edges[:, outer]] + places[shared]
        attrs = [
            None if graphs.edge_attr is None else graphs.edge_attr[at] for at in (inner, outer)
        ]
        own = (first + places)[node] * is_root[node], is_root[node, None]
        x = graphs.x[node] + self.distance(_distances(graphs, places)[node, places[roots[root]]])
        for layer in self.layers:
            x = layer(x, (within, across), attrs, *own)
        return scatter(x, node, 0, len(batch), "mean")


def _distances(graphs: Graphs, places: Tensor) -> Tensor:
    """Row v, column s: the hops to node v from the s-th of its graph."""
    step = adjacency(graphs.edge_index, len(places), "loops")
    reached = one_hot(places).bool()
    distance, hops = (_FAR + 1) * ~reached, 0
    while (new := (step @ reached.float() > 0) & ~reached).any():
        hops += 1
        distance[new], reached = min(hops, _FAR), reached | new
    return distance


class _Layer(Module):
    def __init__(self, channels: int, heads: int, dropout: float, edges: bool) -> None:
        super().__init__()
        third, edge_dim = channels // 3, channels if edges else None
        self.attentions = ModuleList(
            GATConv(channels, third // heads, heads, edge_dim=edge_dim) for _ in range(2)
        )
        self.point, self.eps = Linear(channels, third), Parameter(torch.zeros(()))
        self.lin, self.norm = Linear(channels, channels), BatchNorm1d(channels)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, edges: tuple[Tensor, ...], attrs: list, own: Tensor, has_own: Tensor
    ) -> Tensor:
        branches = [
            attend(x, edge_index, None if attr is None else attr.relu())
            for attend, edge_index, attr in zip(self.attentions, edges, attrs, strict=True)
        ]
        branches.append(self.point((1 + self.eps) * x + x[own] * has_own))
        return x + self.dropout(self.norm(self.lin(torch.cat(branches, 1))).relu())
