"""GRIT, from "Graph Inductive Biases in Transformers without Message Passing" (Ma et al.)."""

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Linear, Module, ModuleList, Parameter, ReLU
from torch.nn.functional import one_hot

from graphgym_ext.nn.graphs import Graphs, pairs
from graphgym_ext.nn.rivals.classic import FeedForward
from graphgym_ext.ops.segment import segment_sum
from graphgym_ext.ops.sparse import adjacency


class GRIT(Module):
    """Attention with a state for each ordered pair of a graph's nodes. No graph is padded.

    Args:
        steps: Pairs start from the probabilities of walks of 0 to ``steps - 1`` steps.
        dropout: Dropout on the attention weights.
    """

    plain_only = "the number of pairs depends on the data"

    def __init__(
        self, channels: int, num_layers: int, heads: int, steps: int = 17, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.steps, self.pair_floats = steps, 12 * channels * num_layers
        self.of_node, self.of_pair = (Linear(steps, channels, bias=False) for _ in range(2))
        self.layers = ModuleList(
            GRITLayer(channels, heads, dropout, depth < num_layers)
            for depth in range(1, num_layers + 1)
        )

    def forward(self, graphs: Graphs) -> Graphs:
        x, (source, target), places = graphs.x, graphs.edge_index, graphs.places()
        to, by = pairs(graphs.batch, graphs.batch, graphs.size)
        step = adjacency(graphs.edge_index.flip(0), len(x), "mean", x.dtype, graphs.weight)
        reach = one_hot(places).to(x.dtype)  # Row i, column j: from node i to its graph's j-th.
        found = [reach[to, places[by]]]
        while len(found) < self.steps:
            reach = step @ reach
            found.append(reach[to, places[by]])
        walks = torch.stack(found, 1)
        x, e = x + self.of_node(walks[to == by]), self.of_pair(walks)
        if graphs.edge_attr is not None:
            e = e.index_add(0, torch.searchsorted(to, target) + places[source], graphs.edge_attr)
        log_degree = target.bincount(minlength=len(x)).to(x.dtype).log1p()[:, None]
        for layer in self.layers:
            x, e = layer(x, e, to, by, log_degree)
        return graphs._replace(x=x)


class GRITLayer(Module):
    def __init__(self, channels: int, heads: int, dropout: float, updates_pairs: bool) -> None:
        super().__init__()
        width = channels // heads
        self.query = Linear(channels, channels)
        self.key, self.value = (Linear(channels, channels, bias=False) for _ in range(2))
        self.pair = Linear(channels, 2 * channels)
        self.score = Parameter(torch.empty(heads, width))
        self.pair_value = Parameter(torch.empty(heads, width, width))
        self.by_degree = Parameter(torch.empty(2, channels))
        for part in (self.query, self.key, self.value, self.pair):
            torch.nn.init.xavier_normal_(part.weight)
        for weight in (self.score, self.pair_value, self.by_degree):
            torch.nn.init.xavier_normal_(weight)
        self.dropout = Dropout(dropout)
        self.out, self.norm = Linear(channels, channels), BatchNorm1d(channels)
        self.feed = FeedForward(channels, 0.0, ReLU)
        self.pair_out = Linear(channels, channels) if updates_pairs else None
        self.pair_norm = BatchNorm1d(channels) if updates_pairs else None

    def forward(
        self, x: Tensor, e: Tensor, to: Tensor, by: Tensor, log_degree: Tensor
    ) -> tuple[Tensor, Tensor]:
        scale, shift = self.pair(e).chunk(2, 1)
        s = (self.query(x).index_select(0, to) + self.key(x).index_select(0, by)) * scale
        z = (s * s.abs().clamp_min(1e-12).rsqrt() + shift).relu()  # A signed root, safe at 0.
        heads = z.view(len(z), *self.score.shape)
        weight = (heads * self.score).sum(2, keepdim=True).clamp(-5, 5).exp()
        weight = self.dropout(weight / segment_sum(weight, to, len(x)).index_select(0, to))
        out = segment_sum(weight * self.value(x).index_select(0, by).view_as(heads), to, len(x))
        mixed = torch.einsum(
            "nhi,hio->nho", segment_sum(weight * heads, to, len(x)), self.pair_value
        )
        out = (out + mixed).flatten(1) * (self.by_degree[0] + log_degree * self.by_degree[1])
        if self.pair_out and self.pair_norm:
            e = self.pair_norm(e + self.pair_out(z))
        return self.feed(self.norm(x + self.out(out))), e
