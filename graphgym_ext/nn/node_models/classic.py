"""The classic backbones. They project before they aggregate, which keeps sparse features sparse."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter

from graphgym_ext.nn.node_models.base import Layers, NodeModel, linear
from graphgym_ext.ops.convolution import convolve
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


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
        return convolve(self, x, graph)


class AggregateBeside(Aggregate):
    """That, plus another linear map of the node itself."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.root = linear(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        return super().forward(x, graph) + self.root(x)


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


class Stack(NodeModel):
    """Layers of one kind, with an activation and dropout between them.

    Args:
        layers (Layers): Sizes, dropout and activation.
        residual (bool, optional): Whether each layer adds a linear map of its own input.
            (default: :obj:`False`)
        classifier (bool, optional): Whether all layers are hidden ones, and a linear one follows.
            (default: :obj:`False`)
    """

    def __init__(self, layers: Layers, residual: bool = False, classifier: bool = False) -> None:
        super().__init__(layers)
        widths = replace(layers, num_layers=layers.num_layers + classifier).widths()
        own = widths[: layers.num_layers]
        self.convs = ModuleList(
            self.layer(*pair, last=index == len(widths) - 1) for index, pair in enumerate(own)
        )
        self.convs.extend(Dense(*pair) for pair in widths[len(own) :])
        self.skips = ModuleList(linear(*pair, bias=False) for pair in own if residual)
        self.acts = ModuleList(layers.activation() for _ in widths[1:])

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        raise NotImplementedError

    def logits(self, x: Tensor, graph: Any) -> Tensor:
        x = self.input_dropout(x)
        for index, conv in enumerate(self.convs):
            if index > 0:
                x = self.dropout(self.acts[index - 1](x))
            x = conv(x, graph) + self.skips[index](x) if index < len(self.skips) else conv(x, graph)
        return x


class MLP(Stack):
    """A multilayer perceptron, which ignores the edges. Arguments as for :class:`Stack`."""

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Dense(in_channels, out_channels)

    def prepare(self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> Any:
        return ()


class GCN(Stack):
    r"""The network from the `"Semi-supervised Classification with Graph Convolutional Networks"
    <https://arxiv.org/abs/1609.02907>`_ paper. Arguments as for :class:`Stack`.

    .. math::
        \mathbf{X}^{\prime} = \mathbf{\hat{A}} \mathbf{X} \mathbf{W} + \mathbf{b}
    """

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Aggregate(in_channels, out_channels)


class SAGE(Stack):
    r"""The network from the `"Inductive Representation Learning on Large Graphs"
    <https://arxiv.org/abs/1706.02216>`_ paper, with the mean. Arguments as for :class:`Stack`.

    .. math::
        \mathbf{X}^{\prime} = \mathbf{X} \mathbf{W}_1 + \mathbf{D}^{-1} \mathbf{A} \mathbf{X}
        \mathbf{W}_2 + \mathbf{b}
    """

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return AggregateBeside(in_channels, out_channels)

    def prepare(self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> SparseMatrix:
        return adjacency(edge_index, len(x), "mean", x.dtype, weight)


class GIN(Stack):
    r"""GIN-0 from the `"How Powerful are Graph Neural Networks?"
    <https://arxiv.org/abs/1810.00826>`_ paper. Arguments as for :class:`Stack`.

    .. math::
        \mathbf{X}^{\prime} = \mathrm{MLP}((\mathbf{A} + \mathbf{I}) \mathbf{X})
    """

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Isomorphism(in_channels, out_channels, self.layers)

    def prepare(self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> SparseMatrix:
        loops = torch.arange(len(x), device=edge_index.device).expand(2, -1)
        weight = None if weight is None else torch.cat([weight, weight.new_ones(len(x))])
        return adjacency(torch.cat([edge_index, loops], dim=1), len(x), "sum", x.dtype, weight)


class APPNP(Stack):
    r"""The network from the `"Predict then Propagate: Graph Neural Networks meet Personalized
    PageRank" <https://arxiv.org/abs/1810.05997>`_ paper.

    .. math::
        \mathbf{Z}^{(0)} = \mathrm{MLP}(\mathbf{X}), \quad \mathbf{Z}^{(k + 1)} =
        (1 - \alpha) \mathbf{\hat{A}} \mathbf{Z}^{(k)} + \alpha \mathbf{Z}^{(0)}

    Args:
        layers (Layers): The MLP's sizes, dropout and activation.
        residual (bool, optional): As for :class:`Stack`. (default: :obj:`False`)
        steps (int, optional): Propagation steps :math:`K`. (default: :obj:`10`)
        alpha (float, optional): Teleport probability :math:`\alpha`. (default: :obj:`0.1`)
        classifier (bool, optional): As for :class:`Stack`. (default: :obj:`False`)
    """

    def __init__(
        self,
        layers: Layers,
        residual: bool = False,
        steps: int = 10,
        alpha: float = 0.1,
        classifier: bool = False,
    ) -> None:
        super().__init__(layers, residual, classifier)
        self.steps, self.alpha = steps, alpha

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Dense(in_channels, out_channels)

    def logits(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        out = super().logits(x, graph)
        teleport = self.alpha * out
        for _ in range(self.steps):
            out = teleport.add(graph @ out, alpha=1 - self.alpha)
        return out
