"""The graph attention backbone."""

import torch
from torch import Tensor
from torch.nn import Dropout, Module, Parameter, functional
from torch_geometric.nn.inits import glorot, zeros
from torch_geometric.utils import add_remaining_self_loops

from graphgym_ext.errors import InputError
from graphgym_ext.nn.node_models.base import Layers, linear
from graphgym_ext.nn.node_models.classic import Stack
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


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
    """

    def __init__(self, layers: Layers, residual: bool = False, heads: int = 8) -> None:
        if layers.hidden_channels % heads:
            raise InputError(f"{heads} heads cannot share a width of {layers.hidden_channels}.")
        self.heads = heads
        super().__init__(layers, residual)

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Attend(in_channels, out_channels, 1 if last else self.heads, self.layers.dropout)

    def prepare(self, x: Tensor, edge_index: Tensor) -> dict[int, SparseMatrix]:
        """Returns, by number of heads, a matrix with a row and a column for each node and head."""
        edges = add_remaining_self_loops(edge_index, num_nodes=len(x))[0].unsqueeze(2)
        return {
            heads: adjacency(
                (edges * heads + torch.arange(heads, device=edges.device)).flatten(1),
                len(x) * heads,
                dtype=x.dtype,
            )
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
        graph = graphs[self.heads]
        x = self.lin(x).unflatten(1, (self.heads, -1))
        source, target = ((x * att).sum(2).flatten() for att in (self.att_src, self.att_dst))
        score = source.gather(0, graph.col) + target.gather(0, graph.row)
        score = functional.leaky_relu(score, 0.2)
        zero = torch.zeros_like(target)
        top = zero.scatter_reduce(0, graph.row, score.detach(), "amax", include_self=False)
        weight = (score - top.gather(0, graph.row)).exp()
        total = zero.scatter_add(0, graph.row, weight).unsqueeze(1)
        out = graph.with_values(self.dropout(weight)) @ x.flatten(0, 1) / total
        return out.reshape(len(x), -1) + self.bias
