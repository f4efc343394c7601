"""Convolutions that take a prepared operator, and project before they aggregate.

Sparse input features then stay sparse, and only narrow rows travel along edges.
"""

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from graphgym_ext.nn.node_models.base import Layers, linear
from graphgym_ext.ops.sparse import SparseMatrix


class Dense(Module):
    """A linear layer that ignores the graph."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = linear(in_channels, out_channels)

    def forward(self, x: Tensor, graph: object) -> Tensor:
        return self.lin(x)


class Aggregate(Module):
    r""":math:`\mathbf{A} \mathbf{X} \mathbf{W} + \mathbf{b}`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = linear(in_channels, out_channels, bias=False)
        self.bias = Parameter(torch.zeros(out_channels))

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        return graph @ self.lin(x) + self.bias


class Isomorphism(Module):
    r"""A two-layer MLP of :math:`\mathbf{A} \mathbf{X}`, where :math:`\mathbf{A}` sums a node
    and its neighbours."""

    def __init__(self, in_channels: int, out_channels: int, layers: Layers) -> None:
        super().__init__()
        self.sum = Aggregate(in_channels, layers.hidden_channels)
        self.act = layers.activation()
        self.lin = linear(layers.hidden_channels, out_channels)

    def forward(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        return self.lin(self.act(self.sum(x, graph)))
