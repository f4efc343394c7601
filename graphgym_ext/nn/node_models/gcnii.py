"""A deep GCN with an initial residual and identity mapping."""

import math

from torch import Tensor
from torch.nn import ModuleList

from graphgym_ext.nn.node_models.base import Layers, NodeModel, linear
from graphgym_ext.ops.sparse import SparseMatrix


class GCNII(NodeModel):
    r"""The network from the `"Simple and Deep Graph Convolutional Networks"
    <https://arxiv.org/abs/2007.02133>`_ paper, between two linear layers.

    .. math::
        \mathbf{X}^{(\ell)} = \sigma(((1 - \alpha) \mathbf{\hat{A}} \mathbf{X}^{(\ell - 1)} +
        \alpha \mathbf{X}^{(0)}) ((1 - \beta) \mathbf{I} + \beta \mathbf{W})),
        \quad \beta = \log(\theta / \ell + 1)

    Each layer equals :class:`~torch_geometric.nn.conv.GCN2Conv`, on an operator that is
    normalised once for all layers.

    Args:
        layers (Layers): Sizes, dropout and activation. ``num_layers`` counts the convolutions.
        alpha (float, optional): The initial residual's weight. (default: :obj:`0.1`)
        theta (float, optional): The strength of the weights, the paper's :math:`\lambda`.
            (default: :obj:`0.5`)
    """

    def __init__(self, layers: Layers, alpha: float = 0.1, theta: float = 0.5) -> None:
        super().__init__(layers)
        self.alpha, self.theta = alpha, theta
        width, depth = layers.hidden_channels, layers.num_layers
        self.lin_in = linear(layers.in_channels, width)
        self.convs = ModuleList(linear(width, width, bias=False) for _ in range(depth))
        self.acts = ModuleList(layers.activation() for _ in range(depth + 1))
        self.lin_out = linear(width, layers.out_channels)

    def logits(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        x = self.acts[0](self.lin_in(self.input_dropout(x)))
        initial = self.alpha * x
        for depth, conv in enumerate(self.convs, start=1):
            beta = math.log(self.theta / depth + 1)
            x = initial.add(graph @ self.dropout(x), alpha=1 - self.alpha)
            x = self.acts[depth](x.addmm(x, conv.weight.T, beta=1 - beta, alpha=beta))
        return self.lin_out(self.dropout(x))
