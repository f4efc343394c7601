"""Smoothing each node as deeply as it needs, around an MLP."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops, scatter

from graphgym_ext.nn.node_models.base import Layers
from graphgym_ext.nn.node_models.classic import MLP
from graphgym_ext.ops.sparse import SparseMatrix, adjacency

OWN_SHARE = 0.15


class Walk(NamedTuple):
    """A lazy random walk, and the distribution that it tends to."""

    step: SparseMatrix
    stationary: Tensor

    def smooth(self, x: Tensor, steps: int, epsilon: float) -> Tensor:
        """Averages each node's rows of ``x, Wx, ...`` until one is within ``epsilon`` of the
        limit, or for ``steps - 1`` terms."""
        limit = self.stationary @ x
        total, count = torch.zeros_like(x), x.new_zeros(len(x), 1)
        walked, active = x, x.new_ones(len(x), 1)
        for _ in range(steps - 1):
            active = active * ((walked - limit).norm(dim=1, keepdim=True) >= epsilon)
            total, count = total.addcmul(active, walked), count + active
            walked = self.step @ walked
        return torch.where(count > 0, (total / count.clamp(min=1)).lerp(x, OWN_SHARE), x)


class NDLS(MLP):
    r"""The model from the `"Node Dependent Local Smoothing for Scalable Graph Learning"
    <https://arxiv.org/abs/2110.14377>`_ paper.

    .. math::
        \mathrm{smooth}(\mathbf{X})_i = 0.15 \, \mathbf{x}_i + \frac{0.85}{K_i}
        \sum_{k < K_i} (\mathbf{W}^k \mathbf{X})_i

    :math:`\mathbf{W}` averages a node and its neighbours, and :math:`K_i` is the first step that
    brings row :math:`i` within :math:`\epsilon` of the limit. An MLP trains on the smoothed
    features. In evaluation mode its log-probabilities are smoothed too.

    Args:
        layers (Layers): The MLP's sizes, dropout and activation.
        steps (int, optional): One more than the largest :math:`K_i`. (default: :obj:`200`)
        epsilon (float, optional): :math:`\epsilon` for features. (default: :obj:`0.03`)
        label_steps (int, optional): ``steps`` for predictions. (default: :obj:`10`)
        label_epsilon (float, optional): :math:`\epsilon` for predictions. (default: :obj:`0.05`)
    """

    def __init__(
        self,
        layers: Layers,
        steps: int = 200,
        epsilon: float = 0.03,
        label_steps: int = 10,
        label_epsilon: float = 0.05,
    ) -> None:
        super().__init__(layers)
        self.steps, self.epsilon = steps, epsilon
        self.label_steps, self.label_epsilon = label_steps, label_epsilon

    def prepare(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None
    ) -> tuple[Tensor, Walk]:
        weight = torch.ones_like(edge_index[0]) if weight is None else weight
        edge_index, weight = add_remaining_self_loops(edge_index, weight.to(x.dtype), 1, len(x))
        mass = scatter(weight, edge_index[1], dim_size=len(x))
        walk = Walk(adjacency(edge_index, len(x), "mean", x.dtype, weight), mass / mass.sum())
        # Smoothed features are dense, so sparse ones are made dense once, by the copy.
        return walk.smooth(x.clone(), self.steps, self.epsilon), walk

    def logits(self, x: Tensor, graph: tuple[Tensor, Walk]) -> Tensor:
        smoothed, walk = graph
        out = super().logits(smoothed, ()).log_softmax(1)
        return out if self.training else walk.smooth(out, self.label_steps, self.label_epsilon)
