"""The graph attention backbone."""

import torch
from torch import Tensor
from torch.nn import Dropout, Module, Parameter
from torch_geometric.nn.inits import glorot, zeros

from graphgym_ext.errors import InputError
from graphgym_ext.nn.node_models.base import Layers, linear
from graphgym_ext.nn.node_models.classic import Stack
from graphgym_ext.ops.convolution import attend, attention_graph
from graphgym_ext.ops.sparse import SparseMatrix


class GAT(Stack):
    r"""The network from the `"Graph Attention Networks" <https://arxiv.org/abs/1710.10903>`_ paper.

    .. math::
        \mathbf{x}^{\prime}_i = \sum_{j \in \mathcal{N}(i) \cup \{ i \}} \mathrm{softmax}_j
        (\mathrm{LeakyReLU}(\mathbf{a}^{\top} [\mathbf{W} \mathbf{x}_i \, \Vert \,
        \mathbf{W} \mathbf{x}_j])) \mathbf{W} \mathbf{x}_j

    Args:
        layers (Layers): Sizes, dropout and activation. Dropout also acts on attention weights.
        residual (bool, optional): As for :class:`Stack`. (default: :obj:`False`)
        heads (int, optional): The heads that share each hidden layer's width. The last layer
            has one. (default: :obj:`8`)
        classifier (bool, optional): As for :class:`Stack`. (default: :obj:`False`)
    """

    def __init__(
        self, layers: Layers, residual: bool = False, heads: int = 8, classifier: bool = False
    ) -> None:
        if layers.hidden_channels % heads:
            raise InputError(f"{heads} heads cannot share a width of {layers.hidden_channels}.")
        self.heads = heads
        super().__init__(layers, residual, classifier)

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Attend(in_channels, out_channels, 1 if last else self.heads, self.layers.dropout)

    def prepare(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None
    ) -> dict[int, SparseMatrix]:
        return {
            heads: attention_graph(edge_index, len(x), heads, x.dtype, weight)
            for heads in {1, self.heads}
        }


class Attend(Module):
    """One attention layer, with its heads side by side."""

    def __init__(self, in_channels: int, out_channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.lin = linear(in_channels, out_channels, bias=False)
        self.att_src = Parameter(torch.empty(heads, out_channels // heads))
        self.att_dst = Parameter(torch.empty(heads, out_channels // heads))
        self.bias = Parameter(torch.empty(out_channels))
        self.dropout = Dropout(dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot(self.att_src)
        glorot(self.att_dst)
        zeros(self.bias)

    def forward(self, x: Tensor, graphs: dict[int, SparseMatrix]) -> Tensor:
        return attend(self, x, graphs[self.heads], self.dropout)
