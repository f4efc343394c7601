"""Networks that pool by keeping nodes: GSAPool with MID (Liu et al.) and ASAP (Ranjan et al.)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch_geometric.nn import ASAPooling, GATConv, GCNConv
from torch_geometric.utils import subgraph

from graphgym_ext.nn.blocks import GCN, halving
from graphgym_ext.nn.graphs import Graphs


class MIDPool(Module):
    """GSAPool with ``scores`` channels of score, ranked by size, and dropped at rate ``drop``.

    Their papers' code was released apart, so joining them is our reading.
    """

    def __init__(self, channels: int, ratio: float = 0.5, scores: int = 1, drop: float = 0) -> None:
        super().__init__()
        self.ratio, self.drop, self.out_channels = ratio, drop, scores * channels
        self.by_structure, self.by_features = GCN(channels, scores), Linear(channels, scores)
        self.fuse = GATConv(channels, channels)

    def forward(self, graphs: Graphs) -> Graphs:
        x, batch = graphs.x, graphs.batch
        scores = 0.6 * self.by_structure(graphs) + 0.4 * self.by_features(x)
        rank = scores.detach().abs().sum(1)
        rank = rank * (torch.rand_like(rank) >= self.drop) if self.training else rank
        order = rank.argsort(descending=True, stable=True)
        order = order[batch[order].argsort(stable=True)]
        kept = order[graphs.places() < (self.ratio * graphs.counts()).ceil()[batch]].sort().values
        x = (scores[kept, :, None].tanh() * self.fuse(x, graphs.edge_index)[kept, None]).flatten(1)
        edges, weight = subgraph(kept, graphs.edge_index, graphs.weight, True, len(batch))
        return Graphs(x, edges, batch[kept], graphs.size, weight)


def asap(channels: int, ratio: float, **options: object) -> Module:
    pool = ASAPooling(channels, ratio, **options)
    # PyG ranks by the fitness times this random weight, which no gradient reaches. When it is
    # negative, the least fit clusters are kept.
    del pool.select.weight
    pool.select.register_buffer("weight", torch.ones(1, 1))
    return pool


class ASAPool(Module):
    """PyG's ASAP, with the paper's GCN for the clusters' queries."""

    def __init__(self, channels: int, ratio: float = 0.5) -> None:
        super().__init__()
        self.pool, self.out_channels = asap(channels, ratio, GNN=GCNConv), channels

    def forward(self, graphs: Graphs) -> Graphs:
        weight = graphs.weight
        weight = graphs.x.new_ones(graphs.edge_index.size(1)) if weight is None else weight
        x, edges, weight, batch, _ = self.pool(graphs.x, graphs.edge_index, weight, graphs.batch)
        return Graphs(x, edges, batch, graphs.size, weight.detach())


class SelectingNetwork(Module):
    """Levels of a GCN and a ``pool``, each of which adds its maximum and mean to the readout."""

    plain_only = "the coarse graph's size depends on the data"

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        pool: Callable[[int], MIDPool | ASAPool],
        levels: int = 3,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        pools = [pool(channels) for _ in range(levels)]
        widths = [in_channels, *(part.out_channels for part in pools)]
        self.pools = ModuleList(pools)
        self.convs = ModuleList(GCN(width, channels) for width in widths[:-1])
        self.head = halving(2 * widths[-1], channels, out_channels, dropout)

    def forward(self, graphs: Graphs) -> Tensor:
        summaries = []
        for conv, pool in zip(self.convs, self.pools, strict=True):
            graphs = pool(graphs._replace(x=conv(graphs).relu()))
            summaries.append(graphs.summary())
        return self.head(torch.stack(summaries).sum(0))
