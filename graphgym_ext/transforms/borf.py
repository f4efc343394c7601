"""Rewiring by Ollivier-Ricci curvature."""

import numpy as np
from torch import Tensor

from graphgym_ext.errors import require
from graphgym_ext.transforms.rewiring import Rewiring, symmetric_matrix

MAX_NODES = 40_000
MAX_WORK = 5 * 10**10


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
            graph = Transport(pairs, num_nodes)
            order = np.argsort([graph.curvature(u, v) for u, v in pairs], kind="stable")
            new = [graph.costliest(u, v) for u, v in pairs[order[: self.add]]]
            kept = pairs[order[: max(0, len(order) - self.remove)]]
            pairs = np.unique(np.concatenate([kept, *new]), axis=0)
        return pairs


class Transport:
    """Optimal transport between the neighbourhoods of one graph."""

    def __init__(self, pairs: np.ndarray, num_nodes: int) -> None:
        self.ot = require("ot", "borf")
        matrix = symmetric_matrix(pairs, num_nodes)
        self.neighbours = np.split(matrix.indices, matrix.indptr[1:-1])
        self.hops = np.full((num_nodes, num_nodes), 3, dtype=np.int8)
        self.hops[(matrix @ matrix).nonzero()] = 2
        self.hops[matrix.nonzero()] = 1
        np.fill_diagonal(self.hops, 0)

    def costs(self, u: int, v: int) -> np.ndarray:
        hops = self.hops[np.ix_(self.neighbours[u], self.neighbours[v])].astype(float)
        return self.ot.emd([], [], hops) * hops

    def curvature(self, u: int, v: int) -> float:
        return round(1 - self.costs(u, v).sum(), 9)

    def costliest(self, u: int, v: int) -> np.ndarray:
        costs = self.costs(u, v)
        i, j = np.unravel_index(costs.argmax(), costs.shape)
        p, q = self.neighbours[u][i], self.neighbours[v][j]
        return np.sort([[p, q]])[: int(self.hops[p, q] > 1)]
