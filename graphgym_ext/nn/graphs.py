"""A batch of graphs as one value. Every pooler takes one, and returns a coarser one."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import to_dense_batch

from graphgym_ext.ops.segment import segment_extreme, segment_sum
from graphgym_ext.ops.sparse import Norm, SparseMatrix, adjacency


class Graphs(NamedTuple):
    """``size`` graphs, whose nodes lie in the order of ``batch``."""

    x: Tensor
    edge_index: Tensor
    batch: Tensor
    size: int
    weight: Tensor | None = None  # Of each edge.
    edge_attr: Tensor | None = None
    mass: Tensor | None = None  # Of each row: the first graph's nodes that it stands for, if not 1.
    loss: Tensor | float = 0.0  # Of each graph: the poolers' auxiliary losses so far.

    def matrix(self, norm: Norm = "sum") -> SparseMatrix:
        return adjacency(self.edge_index, len(self.x), norm, self.x.dtype, self.weight)

    def total(self, x: Tensor | None = None) -> Tensor:
        return segment_sum(self.x if x is None else x, self.batch, self.size)

    def counts(self) -> Tensor:
        return self.total(torch.ones_like(self.batch))

    def mean(self) -> Tensor:
        return self.total() / self.counts().clamp_min(1)[:, None]

    def max(self) -> Tensor:
        return segment_extreme(self.x, self.batch, self.size, "amax")

    def summary(self) -> Tensor:
        return torch.cat([self.max(), self.mean()], 1)

    def starts(self) -> Tensor:
        """Returns, for each node, the row at which its graph begins."""
        counts = self.counts()
        return (counts.cumsum(0) - counts).gather(0, self.batch)

    def places(self) -> Tensor:
        """Returns each node's number within its graph."""
        return torch.arange(len(self.x), device=self.x.device) - self.starts()

    def padded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns ``[G, n, ...]`` rows for the largest graph's ``n``, and which are real."""
        return to_dense_batch(x, self.batch, batch_size=self.size)

    def complete(self, x: Tensor, adj: Tensor, mass: Tensor | None = None) -> "Graphs":
        """Returns graphs of ``[G, K, F]`` units. ``adj[g, k, l]`` weighs the edge from l to k."""
        size, units = x.shape[:2]
        rows = torch.arange(size * units, device=x.device).view(size, units)
        edges = torch.stack([rows[:, None].expand(adj.shape), rows[..., None].expand(adj.shape)])
        batch, weight = rows.flatten() // units, adj.flatten()
        mass = None if mass is None else mass.flatten()
        return Graphs(x.flatten(0, 1), edges.flatten(1), batch, size, weight, None, mass, self.loss)


def pairs(left: Tensor, right: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Returns all pairs of places at which two vectors name the same of ``size`` graphs.

    They are ordered by their place in ``left``, and then by that in ``right``.
    """
    counts = right.bincount(minlength=size)
    partners = counts[left]
    first = torch.repeat_interleave(partners)
    rank = torch.arange(len(first), device=left.device) - (partners.cumsum(0) - partners)[first]
    return first, right.argsort(stable=True)[(counts.cumsum(0) - counts)[left[first]] + rank]
