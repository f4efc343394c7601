"""UnionSNN, from "Union Subgraph Neural Networks" (Xu et al.)."""

import torch
from torch import Tensor
from torch.nn import (
    BatchNorm1d,
    Dropout,
    LeakyReLU,
    Linear,
    Module,
    ModuleList,
    Parameter,
    ReLU,
    Sequential,
)

from graphgym_ext.nn.blocks import normed
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.segment import segment_sum


class UnionSNN(Module):
    """GIN whose messages are weighed by ``coefficients``, from ``transforms.UnionCoefficients``.

    The softmax runs over an edge's channels. The released code takes it over all edges of a batch.
    """

    def __init__(
        self, in_channels: int, channels: int, out_channels: int, num_layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed = Linear(in_channels, channels)
        self.layers = ModuleList(_Layer(channels, dropout) for _ in range(num_layers))
        self.heads = ModuleList(Linear(channels, out_channels) for _ in range(num_layers + 1))

    def forward(self, graphs: Graphs, coefficients: Tensor) -> Tensor:
        x = self.embed(graphs.x)
        logits = self.heads[0](graphs.total(x))
        for layer, head in zip(self.layers, self.heads[1:], strict=True):
            x = x + layer(x, graphs.edge_index, coefficients.to(x.dtype))
            logits = logits + head(graphs.total(x))
        return logits


class _Layer(Module):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.lin, self.eps = Linear(channels, channels), Parameter(torch.zeros(()))
        self.weigh = Sequential(
            Linear(1, channels, False), LeakyReLU(0.2), Linear(channels, channels)
        )
        self.mlp = Sequential(
            normed(channels, channels),
            *(Linear(channels, channels), BatchNorm1d(channels), ReLU(), Dropout(dropout)),
        )

    def forward(self, x: Tensor, edge_index: Tensor, coefficients: Tensor) -> Tensor:
        z, weight = self.lin(x), 1 + self.weigh(coefficients[:, None]).softmax(1)
        total = segment_sum(weight * z.index_select(0, edge_index[0]), edge_index[1], len(x))
        return self.mlp((1 + self.eps) * z + total)
