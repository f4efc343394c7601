"""Jumping knowledge over GCN layers."""

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch_geometric.nn import JumpingKnowledge

from graphgym_ext.nn.node_models.base import Layers, NodeModel, linear
from graphgym_ext.nn.node_models.classic import Aggregate
from graphgym_ext.ops.sparse import SparseMatrix

JK_MODES = ("mean", "cat", "max", "lstm")


class JKNet(NodeModel):
    r"""The network from the `"Representation Learning on Graphs with Jumping Knowledge Networks"
    <https://arxiv.org/abs/1806.03536>`_ paper: a linear classifier of all its GCN layers.

    .. math::
        \mathrm{merge}(\mathbf{X}^{(1)}, \ldots, \mathbf{X}^{(L)}) \mathbf{W} + \mathbf{b}

    Args:
        layers (Layers): Sizes, dropout and activation. ``num_layers`` counts the convolutions.
        mode (str, optional): :obj:`"mean"`, or a mode of
            :class:`~torch_geometric.nn.models.JumpingKnowledge`. (default: :obj:`"mean"`)
    """

    def __init__(self, layers: Layers, mode: str = "mean") -> None:
        super().__init__(layers)
        width, depth = layers.hidden_channels, layers.num_layers
        self.convs = ModuleList(Aggregate(size, width) for size, _ in layers.widths())
        self.acts = ModuleList(layers.activation() for _ in range(depth))
        self.jump = None if mode == "mean" else JumpingKnowledge(mode, width, depth)
        self.lin = linear(width * depth if mode == "cat" else width, layers.out_channels)
        if mode == "lstm":
            self.plain_only = "torch.nn.LSTM cannot be stacked"

    def logits(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        x, outs = self.input_dropout(x), []
        for conv, act in zip(self.convs, self.acts, strict=True):
            x = self.dropout(act(conv(x, graph)))
            outs.append(x)
        return self.lin(torch.stack(outs).mean(0) if self.jump is None else self.jump(outs))
