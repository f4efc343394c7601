"""Random-walk structural encoding."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import cumsum

from graphgym_ext.errors import InputError
from graphgym_ext.ops.sparse import adjacency

MAX_WORK = 10**13
_BLOCK = 2**18  # Probabilities held at once.


class RWSE(BaseTransform):
    r"""The random-walk encoding of `"Graph Neural Networks with Learnable Structural and
    Positional Representations" <https://arxiv.org/abs/2110.07875>`_, stored as
    :obj:`pestat_RWSE`, where GraphGPS keeps it.

    .. math::
        \mathbf{p}_i = \left[ (D^{-1} A)^t_{ii} \right]_{t = 1}^{T}

    It equals :class:`~torch_geometric.transforms.AddRandomWalkPE`, but takes a whole batch of
    graphs at once, in time :math:`O(T N E)` for each and in bounded memory.

    Args:
        steps (int): The length :math:`T` of the longest walk.

    Shapes:
        - **input:** :obj:`edge_index` :math:`(2, E)`
        - **output:** :obj:`pestat_RWSE` :math:`(N, T)`
    """

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def forward(self, data: Data) -> Data:
        edge_index, n = data.edge_index, data.num_nodes
        batch = edge_index.new_zeros(n) if data.batch is None else data.batch
        sizes = batch.bincount()
        work = self.steps * (sizes[batch[edge_index[0]]].double().sum() + sizes.square().sum())
        if work > MAX_WORK:
            raise InputError(
                f"RWSE would take {work:.1e} operations (steps x nodes x edges), and the limit is "
                f"{MAX_WORK:.0e}. Lower rwse.steps, or do without it on a graph this large."
            )
        # Graphs of like size go together: a block is as wide as its largest graph.
        order = (sizes[batch] * len(sizes) + batch).argsort(stable=True)
        sizes = sizes.sort(stable=True).values
        edge_index = order.argsort()[edge_index]
        edge_index = edge_index[:, edge_index[0].argsort(stable=True)]
        starts = cumsum(sizes)
        place = torch.arange(n, device=batch.device) - starts[:-1].repeat_interleave(sizes)
        block = (cumsum(sizes.square())[:-1] // _BLOCK).unique_consecutive(return_counts=True)[1]
        nodes = starts[cumsum(block)]
        edges = torch.searchsorted(edge_index[0].contiguous(), nodes).tolist()

        result = torch.zeros(n, self.steps, device=batch.device)
        for a, b, first, last in zip(
            nodes.tolist(), nodes[1:].tolist(), edges, edges[1:], strict=False
        ):
            if b > a:
                result[order[a:b]] = self._returns(edge_index[:, first:last] - a, place[a:b])
        data.pestat_RWSE = result
        return data

    def _returns(self, edge_index: Tensor, place: Tensor) -> Tensor:
        """Follows the walks from the c-th node of every graph in column c of one matrix."""
        step = adjacency(edge_index.flip(0), len(place), "mean")
        result = step.value.new_zeros(len(place), self.steps)
        size = int(place.max()) + 1
        width = min(size, max(64, 4 * _BLOCK // len(place)))
        for first in range(0, size, width):
            rows = ((place >= first) & (place < first + width)).nonzero()[:, 0]
            columns = place[rows] - first
            walks = result.new_zeros(len(place), width)
            walks[rows, columns] = 1
            for length in range(self.steps):
                walks = step @ walks
                result[rows, length] = walks[rows, columns]
        return result

    def __repr__(self) -> str:
        return f"RWSE(steps={self.steps})"
