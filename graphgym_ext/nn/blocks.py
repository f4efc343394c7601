"""Small parts that several networks are made of."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Linear, Module, ReLU, Sequential

from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.segment import segment_sum

Activation = Callable[[], Module]


def perceptron(widths: Sequence[int], dropout: float = 0.0, act: Activation = ReLU) -> Sequential:
    """Returns linear layers with an activation, and then dropout, between them."""
    layers = []
    for pair in pairwise(widths):
        layers += [Linear(*pair), act(), Dropout(dropout)]
    return Sequential(*layers[:-2])


def halving(width: int, channels: int, out_channels: int, dropout: float) -> Sequential:
    """Returns the classifier of most pooling papers, with dropout after its first layer."""
    rest = perceptron([channels, max(1, channels // 2), out_channels])
    return Sequential(Linear(width, channels), ReLU(), Dropout(dropout), rest)


def normed(in_channels: int, out_channels: int) -> Sequential:
    return Sequential(Linear(in_channels, out_channels), BatchNorm1d(out_channels), ReLU())


def edge_messages(x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> Tensor:
    """Returns each node's sum of ``ReLU(x_j + e_ij)``, as GINE has it."""
    messages = x.index_select(0, edge_index[0])
    messages = messages if edge_attr is None else messages + edge_attr
    return segment_sum(messages.relu(), edge_index[1], len(x))


class GCN(Module):
    """One graph convolution on weighted edges."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = Linear(in_channels, out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(out_channels))
        torch.nn.init.xavier_uniform_(self.lin.weight)

    def forward(self, graphs: Graphs) -> Tensor:
        return graphs.matrix("gcn") @ self.lin(graphs.x) + self.bias


def level_sizes(first: int, ratio: float, levels: int) -> list[int]:
    return [max(1, round(first * ratio**level)) for level in range(levels)]
