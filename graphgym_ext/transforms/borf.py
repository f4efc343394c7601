"""Rewiring by Ollivier-Ricci curvature."""

import bisect
from collections.abc import Callable

import numpy as np
from torch import Tensor

from graphgym_ext.errors import InputError, require
from graphgym_ext.transforms.rewiring import Rewiring, symmetric_matrix

MAX_NODES = 50_000
MAX_WORK = 2 * 10**11


class BORF(Rewiring):
    r"""Batch Ollivier-Ricci flow, from `"Revisiting Over-smoothing and Over-squashing Using
    Ollivier-Ricci Curvature" <https://arxiv.org/abs/2211.15779>`_.

    .. math::
        \kappa(u, v) = 1 - W_1(\mu_u, \mu_v)

    where :math:`\mu_u` is uniform on the neighbours of :math:`u`, and the cost is the hop
    distance. Each round joins, for each of the edges of lowest curvature, the two nodes between
    which transport costs most, and removes the edges of highest curvature. The result is
    undirected and is stored as :obj:`edge_index_rewired`. It needs POT.

    Args:
        rounds (int, optional): The number of rounds :math:`n`. (default: :obj:`3`)
        add (int, optional): The most edges :math:`h` added in a round. (default: :obj:`20`)
        remove (int, optional): The edges :math:`k` removed in a round. (default: :obj:`10`)

    Shapes:
        - **input:** :obj:`edge_index` :math:`(2, E)`
        - **output:** :obj:`edge_index_rewired` :math:`(2, E')`
    """

    def __init__(self, rounds: int = 3, add: int = 20, remove: int = 10) -> None:
        self.rounds, self.add, self.remove = rounds, add, remove

    def edit(self, pairs: np.ndarray, num_nodes: int, x: Tensor | None) -> np.ndarray:
        for _ in range(self.rounds):
            if len(pairs) == 0:
                break
            graph = Curvature(pairs, num_nodes)
            new = [graph.shortcut(edge) for edge in graph.lowest(self.add)]
            kept = np.delete(pairs, graph.highest(self.remove), axis=0)
            pairs = np.unique(np.concatenate([kept, *new]), axis=0)
        return pairs


class Curvature:
    """The curvature of a graph's edges, solved only where cheap bounds cannot rule an edge out."""

    def __init__(self, pairs: np.ndarray, num_nodes: int) -> None:
        self.ot = require("ot", "borf")
        self.pairs = pairs
        degrees = np.bincount(pairs.ravel(), minlength=num_nodes)[pairs]
        work = int(degrees.prod(1).sum())
        if num_nodes > MAX_NODES or work > MAX_WORK:
            raise InputError(
                f"BORF takes graphs of up to {MAX_NODES:,} nodes, whose products of degrees sum to "
                f"at most {MAX_WORK:.0e} over the edges. This one has {num_nodes:,} and {work:.1e}."
            )
        matrix = symmetric_matrix(pairs, num_nodes).astype(np.int32)
        self.neighbours = np.split(matrix.indices, matrix.indptr[1:-1])
        paths = matrix @ matrix
        paths.sort_indices()
        # 3 less the hop distance, since neighbours of an edge's ends are at most 3 hops apart.
        self.nearness = paths.astype(bool).astype(np.int8).toarray()
        self.nearness[matrix.nonzero()] = 2
        np.fill_diagonal(self.nearness, 3)

        # Jost and Liu (2014) bound the curvature by the edge's triangles.
        triangles = paths[pairs[:, 0], pairs[:, 1]]
        self.upper = triangles / degrees.max(1)
        spare = (1 - (1 / degrees).sum(1))[:, None] - triangles[:, None] / degrees
        self.lower = self.upper - spare.clip(min=0).sum(1)
        self.known: dict[int, float] = {}

    def of(self, edge: int) -> float:
        if edge not in self.known:
            self.known[edge] = 1 - self._costs(edge).sum()
        return self.known[edge]

    def lowest(self, count: int) -> list[int]:
        return _smallest(self.of, self.lower, count)

    def highest(self, count: int) -> list[int]:
        return _smallest(lambda edge: -self.of(edge), -self.upper, count)

    def shortcut(self, edge: int) -> np.ndarray:
        """Returns the pair whose transport costs most, as ``[1, 2]``, unless it is joined."""
        costs = self._costs(edge)
        places = np.unravel_index(costs.argmax(), costs.shape)
        p, q = (self.neighbours[end][i] for end, i in zip(self.pairs[edge], places, strict=True))
        return np.sort([[p, q]])[: int(self.nearness[p, q] < 2)]

    def _costs(self, edge: int) -> np.ndarray:
        rows, columns = (self.neighbours[end] for end in self.pairs[edge])
        hops = 3.0 - self.nearness[rows[:, None], columns]
        masses = (np.full(count, 1 / count) for count in hops.shape)
        plan = self.ot.emd(*masses, hops, numItermax=10**9, center_dual=False)
        return plan * hops


def _smallest(value: Callable[[int], float], floor: np.ndarray, count: int) -> list[int]:
    """Returns the ``count`` edges of least value, given a floor under the value of each."""
    best: list[tuple[float, int]] = []
    for edge in floor.argsort(kind="stable").tolist():
        if len(best) == count and (count == 0 or floor[edge] > best[-1][0] - 1e-9):
            break
        bisect.insort(best, (round(value(edge), 10), edge))
        del best[count:]
    return [edge for _, edge in best]
