"""The model with which the LEDF-GNN paper studies depth."""

from torch import Tensor
from torch.nn import Module

from graphgym_ext.nn.node_models.base import Layers
from graphgym_ext.nn.node_models.classic import Aggregate, Dense, Stack
from graphgym_ext.ops.sparse import SparseMatrix


class IRC(Stack):
    r"""Propagation with an initial residual connection: Equation 2 of the "Layer Embedding Deep
    Fusion Graph Neural Network" paper.

    .. math::
        \mathrm{MLP}(\mathbf{\hat{A}}^l \mathbf{X} + \epsilon \mathbf{X})

    Args:
        layers (Layers): The MLP's sizes, dropout and activation. Input dropout acts on
            :math:`\mathbf{X}`.
        steps (int, optional): Propagation rounds :math:`l`. (default: :obj:`2`)
        epsilon (float, optional): The residual's weight :math:`\epsilon`. (default: :obj:`0.1`)
    """

    def __init__(self, layers: Layers, steps: int = 2, epsilon: float = 0.1) -> None:
        super().__init__(layers)
        self.convs[0] = _Rounds(*layers.widths()[0], steps, epsilon)

    def layer(self, in_channels: int, out_channels: int, last: bool) -> Module:
        return Dense(in_channels, out_channels)


class _Rounds(Aggregate):
    def __init__(self, in_channels: int, out_channels: int, steps: int, epsilon: float) -> None:
        super().__init__(in_channels, out_channels)
        self.steps, self.epsilon = steps, epsilon

    def forward(self, x: Tensor, graph: SparseMatrix) -> Tensor:
        out = start = self.lin(x)
        for _ in range(self.steps):
            out = graph @ out
        return out + self.epsilon * start + self.bias
