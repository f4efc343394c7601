"""A reconstruction of ENAHPool (Zhao et al.) from its abstract. Its code was not released."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import LeakyReLU, Linear, Module, ModuleList
from torch.nn.functional import one_hot
from torch_geometric.utils import to_dense_adj

from graphgym_ext.nn.blocks import GCN, halving, perceptron
from graphgym_ext.nn.graphs import Graphs


def by_distance(adj: Tensor, hops: int) -> list[Tensor]:
    """Returns GCN's operator on the entries of :math:`A^h` at distance exactly ``h``, from 0 up."""
    eye = torch.eye(adj.size(1), dtype=adj.dtype, device=adj.device)
    power, seen, operators = eye.expand_as(adj), eye > 0, [eye]
    for _ in range(hops):
        power = power @ adj
        looped, seen = power * ~seen + eye, seen | (power > 0)
        scale = looped.sum(2, keepdim=True).rsqrt()
        operators.append(scale * looped * scale.mT)
    return operators


class MultiDistance(Module):
    """A GCN layer for each distance, and a linear map of them all."""

    def __init__(self, in_channels: int, channels: int, out_channels: int, hops: int) -> None:
        super().__init__()
        self.lins = ModuleList(Linear(in_channels, channels) for _ in range(hops + 1))
        self.out = Linear((hops + 1) * channels, out_channels)

    def forward(self, x: Tensor, operators: list[Tensor]) -> Tensor:
        outs = (lin(operator @ x) for lin, operator in zip(self.lins, operators, strict=True))
        return self.out(torch.cat(list(outs), 2).relu())


class ENAHLevel(Module):
    """Hard clusters, with attention over each one's nodes and, if ``edges``, each pair's edges."""

    def __init__(self, in_channels: int, channels: int, size: int, hops: int, edges: bool) -> None:
        super().__init__()
        self.hops = hops
        self.embed = MultiDistance(in_channels, channels, channels, hops)
        self.assign = MultiDistance(in_channels, channels, size, hops)
        scorers = (perceptron([channels, channels, 1], act=LeakyReLU) for _ in range(1 + 2 * edges))
        self.scorers = ModuleList(scorers)

    def forward(self, graphs: Graphs) -> Graphs:
        x, real = graphs.padded(graphs.x)
        edges, real = graphs.edge_index.flip(0), real[..., None]
        adj = to_dense_adj(edges, graphs.batch, graphs.weight, batch_size=graphs.size).to(x.dtype)
        operators = by_distance(adj, self.hops)
        z, soft = self.embed(x, operators), self.assign(x, operators).softmax(2)
        hard = (one_hot(soft.argmax(2), soft.size(2)) * real).to(x.dtype)
        s = hard + (soft - soft.detach()) * real
        # Bounded scores need no shift before their softmax.
        node, *ends = (scorer(z).clamp(-15, 15).exp() for scorer in self.scorers)
        share = node / (hard @ (hard.mT @ node)).where(real, 1)
        if ends:
            weight = ends[0] * ends[1].mT * (adj > 0)
            adj = adj * weight / (hard @ (hard.mT @ weight @ hard) @ hard.mT).where(adj > 0, 1)
        return graphs.complete(s.mT @ (share * z), s.mT @ adj @ s, hard.sum(1))


class ENAHPool(Module):
    """Each level, and a GCN on the last, adds its maximum and mean to a readout of our choice."""

    plain_only, pads = "it pads every graph to the batch's largest", True

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        sizes: Sequence[int],
        hops: int = 5,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.pair_floats = 4 * hops
        self.levels = ModuleList(
            ENAHLevel(channels if depth else in_channels, channels, size, hops, depth > 0)
            for depth, size in enumerate(sizes)
        )
        self.last = GCN(channels, channels)
        self.head = halving(2 * channels, channels, out_channels, dropout)

    def forward(self, graphs: Graphs) -> Tensor:
        summaries = []
        for level in self.levels:
            graphs = _without_empty(level(graphs))
            summaries.append(graphs.summary())
        summaries.append(graphs._replace(x=self.last(graphs).relu()).summary())
        return self.head(torch.stack(summaries).sum(0))


def _without_empty(graphs: Graphs) -> Graphs:
    assert graphs.mass is not None and graphs.weight is not None
    used = graphs.mass > 0
    kept = used[graphs.edge_index].all(0)
    edges = (used.cumsum(0) - 1)[graphs.edge_index[:, kept]]
    return Graphs(graphs.x[used], edges, graphs.batch[used], graphs.size, graphs.weight[kept])
