"""Rewiring by communities and feature similarity."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data

from graphgym_ext.errors import InputError
from graphgym_ext.transforms.dtps import node_features
from graphgym_ext.transforms.rewiring import Rewiring, symmetric_matrix

MAX_NODES = 500_000
MAX_EDGES = 5_000_000
_TILE = 2**22  # Similarities held at once.


class ComFy(Rewiring):
    r"""The rewiring of `"GNNs Getting ComFy: Community and Feature Similarity Guided Rewiring"
    <https://arxiv.org/abs/2502.04891>`_.

    Each pair of Louvain communities :math:`C_i, C_j` that share an edge gets a part of each
    budget in proportion to :math:`|C_i| |C_j|`. It gains its most similar non-edges and loses its
    least similar edges, as far as they lie above or below the mean cosine similarity of its
    edges. The result is undirected and is stored as :obj:`edge_index_rewired`.

    Args:
        add (int, optional): The most edges added to a graph. (default: :obj:`100`)
        remove (int, optional): The most edges removed from a graph. (default: :obj:`0`)
        seed (int, optional): The seed of the community search. (default: :obj:`0`)

    Shapes:
        - **input:** :obj:`x` :math:`(N, F)`, :obj:`edge_index` :math:`(2, E)`
        - **output:** :obj:`edge_index_rewired` :math:`(2, E')`
    """

    def __init__(self, add: int = 100, remove: int = 0, seed: int = 0) -> None:
        self.add, self.remove, self.seed = add, remove, seed

    def edit(self, pairs: np.ndarray, num_nodes: int, x: Tensor | None) -> np.ndarray:
        if num_nodes > MAX_NODES or len(pairs) > MAX_EDGES:
            raise InputError(
                f"ComFy takes graphs of up to {MAX_NODES:,} nodes and {MAX_EDGES:,} edges. This "
                f"one has {num_nodes:,} and {len(pairs):,}."
            )
        unit = torch.nn.functional.normalize(node_features(Data(x=x), "ComFy").cpu().double())
        members = self.communities(pairs, num_nodes)
        sizes = np.array([len(nodes) for nodes in members])
        community = np.repeat(np.arange(len(members)), sizes)[np.concatenate(members).argsort()]
        blocks, block = np.unique(np.sort(community[pairs]), axis=0, return_inverse=True)
        inside = np.split(block.ravel().argsort(kind="stable"), np.bincount(block.ravel()).cumsum())
        weights = sizes[blocks].prod(1)
        matrix = symmetric_matrix(pairs, num_nodes)

        new, keep = [], np.ones(len(pairs), dtype=bool)
        budgets = zip(shares(self.add, weights), shares(self.remove, weights), strict=True)
        for (i, j), edges, (add, remove) in zip(blocks, inside, budgets, strict=False):
            if add or remove:
                chunks = torch.from_numpy(pairs[edges]).split(max(1, _TILE // unit.size(1)))
                similarity = torch.cat([unit[chunk].prod(1).sum(1) for chunk in chunks]).numpy()
                # The margin keeps rounding from making a pair differ from a mean that it equals.
                mean, worst = similarity.mean(), similarity.argsort(kind="stable")[:remove]
                keep[edges[worst[similarity[worst] < mean - 1e-9]]] = False
                new.append(_best_non_edges(unit, matrix, members[i], members[j], mean + 1e-9, add))
        return np.concatenate([pairs[keep], *new])

    def communities(self, pairs: np.ndarray, num_nodes: int) -> list[np.ndarray]:
        import networkx as nx

        graph = nx.empty_graph(num_nodes)
        graph.add_edges_from(pairs.tolist())
        found = nx.community.louvain_communities(graph, seed=self.seed)
        return [np.array(sorted(nodes)) for nodes in found]


def shares(budget: int, weights: np.ndarray) -> np.ndarray:
    """Divides a whole budget in proportion; the largest fractions get what rounding leaves."""
    exact = budget * (weights / weights.sum())
    whole = exact.astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: budget - whole.sum()]] += 1
    return whole


def _best_non_edges(
    unit: Tensor, matrix: csr_array, rows: np.ndarray, columns: np.ndarray, floor: float, count: int
) -> np.ndarray:
    best, values = np.empty((0, 2), dtype=np.int64), np.empty(0)
    if count == 0:
        return best
    others, step = unit[columns].T, max(1, _TILE // len(columns))
    for start in range(0, len(rows), step):
        tile = rows[start : start + step]
        similarity = (unit[tile] @ others).numpy()
        similarity[matrix[tile][:, columns].nonzero()] = -np.inf
        if rows is columns:
            similarity[tile[:, None] >= columns] = -np.inf
        cut = np.partition(similarity.ravel(), -min(count, similarity.size))[
            -min(count, similarity.size)
        ]
        i, j = np.nonzero((similarity > floor) & (similarity >= cut))
        values = np.concatenate([values, similarity[i, j]])
        best = np.concatenate([best, np.stack([tile[i], columns[j]], axis=1)])
        top = np.argsort(-values, kind="stable")[:count]
        best, values = best[top], values[top]
    return best
