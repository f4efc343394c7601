"""Per-graph matrix products on a batch, without padding every graph to the largest.

Each graph is cut into chunks of ``C`` nodes, so only its last chunk is padded, and a product for
each graph becomes one ``bmm`` over chunks. All shapes follow from ``N`` and ``G`` alone.

Shapes: ``N`` nodes, ``G`` graphs, ``M`` chunks of ``C`` slots, ``K`` units, ``F`` features.
Features are chunked as ``[M, C, F]``. Assignments are chunked as ``[K, M, C]``, because reductions
over a short last axis do not vectorise.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from graphgym_ext.ops import references
from graphgym_ext.ops.segment import segment_sum


@dataclass(frozen=True, eq=False)
class Chunks:
    """Where each node of a batch lies among the chunks.

    A padding slot repeats a node of its own graph, so that not even a NaN crosses graphs.
    """

    node: Tensor  # [M, C]: the node in each slot.
    mask: Tensor  # [M, C]: False on padding.
    graph: Tensor  # [M]: the graph of each chunk.
    slot: Tensor  # [N]: the flat slot of each node.
    count: Tensor  # [G]: the nodes in each graph.

    @staticmethod
    def of(x: Tensor, batch: Tensor | None = None, num_graphs: int | None = None) -> "Chunks":
        """Lays out the rows of ``x``. ``batch`` may be in any order, and graphs may be empty."""
        n = x.size(0)
        nodes = torch.arange(n, device=x.device)
        if batch is not None and batch.shape != (n,):
            raise ValueError(f"Expected 'batch' of shape [{n}], got {list(batch.shape)}")
        if batch is not None and num_graphs is None:
            num_graphs = int(batch.max()) + 1
        if batch is None or num_graphs is None or num_graphs == 1:
            mask = torch.ones(1, n, dtype=torch.bool, device=x.device)
            return Chunks(nodes[None], mask, nodes.new_zeros(1), nodes, nodes.new_full((1,), n))

        # Longer chunks waste more slots, and shorter ones repeat a graph's units more often.
        size = 16 if n < 128 * num_graphs else 32 if n < 512 * num_graphs else 64
        chunks = torch.arange((n + num_graphs * (size - 1)) // size, device=x.device)

        batch, order = batch.long().sort(stable=True)
        count = batch.new_zeros(num_graphs).scatter_add(0, batch, torch.ones_like(batch))
        first_node = count.cumsum(0) - count
        length = (count + (size - 1)) // size
        first_chunk = length.cumsum(0) - length
        slot = nodes + (first_chunk * size - first_node).gather(0, batch)

        # Spare chunks join the last graph that has nodes.
        graph = torch.searchsorted(first_chunk, chunks + batch.new_zeros(1), right=True) - 1
        graph = graph.minimum(batch[-1:])
        start = first_node.gather(0, graph) + (chunks - first_chunk.gather(0, graph)) * size
        position = start[:, None] + torch.arange(size, device=x.device)
        last = (first_node + count - 1).gather(0, graph)[:, None]
        node = order.gather(0, position.minimum(last).flatten()).view_as(position)
        return Chunks(node, position <= last, graph, slot.scatter(0, order, slot), count)

    @property
    def _single(self) -> bool:
        return self.count.size(0) == 1

    def split(self, x: Tensor) -> Tensor:
        """``[N, F] -> [M, C, F]``."""
        if self._single:
            return x[None]
        return x.index_select(0, self.node.flatten()).unflatten(0, self.node.shape)

    def merge(self, x: Tensor) -> Tensor:
        """``[M, C, F] -> [N, F]``."""
        return x[0] if self._single else x.flatten(0, 1).index_select(0, self.slot)

    def total(self, x: Tensor) -> Tensor:
        """Sums over each graph's chunks: ``[M, ...] -> [G, ...]``."""
        if self._single:
            return x
        return segment_sum(x, self.graph, self.count.size(0))

    def spread(self, x: Tensor) -> Tensor:
        """Gives each chunk its graph's value: ``[G, ...] -> [M, ...]``."""
        return x if self._single else x.index_select(0, self.graph)

    def mass(self, s: Tensor) -> Tensor:
        """Sums an assignment over each graph's nodes: ``[K, M, C] -> [G, K]``."""
        return self.total(s.sum(2).T)

    def pool(self, s: Tensor, x: Tensor) -> Tensor:
        """Each graph's :math:`S^T X`, as ``[G, K, F]``. ``s`` must be zero on padding."""
        return self.total(torch.bmm(s.transpose(0, 1), x))

    def lift(self, s: Tensor, z: Tensor) -> Tensor:
        """Each graph's :math:`S Z`, as ``[N, F]``, for units ``z`` of shape ``[G, K, F]``."""
        return self.merge(torch.bmm(s.permute(1, 2, 0), self.spread(z)))

    def by_node(self, s: Tensor) -> Tensor:
        """Returns an assignment with one row a node: ``[K, M, C] -> [N, K]``."""
        return self.merge(s.permute(1, 2, 0))


@dataclass(frozen=True, eq=False)
class Spans:
    """Graphs that each fill the rows from one ``ptr`` to the next, for the fused kernels.

    It stands in for :class:`Chunks`. Its assignments are ``[N, K]``.
    """

    ptr: Tensor

    @staticmethod
    def serve(x: Tensor, units: int, num_graphs: int) -> bool:
        """One program takes a whole graph, and holds its units in registers."""
        small = len(x) <= 1024 * num_graphs and units <= 64 and max(units, 32) * x.size(1) <= 8192
        return small and references.sinkhorn_pool.serves(x) and references.lift.serves(x)

    def lift(self, s: Tensor, z: Tensor) -> Tensor:
        return references.lift([s, z, self.ptr])[0]
