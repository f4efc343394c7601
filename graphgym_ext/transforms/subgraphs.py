"""Descriptions of the subgraphs around each node and edge, for GKNN and UnionSNN."""

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import matrix_power
from torch_geometric.data import Data

from graphgym_ext.errors import InputError
from graphgym_ext.ops.graphlets import EDGES, NODES, shapes
from graphgym_ext.transforms.each_graph import EachGraph, simple_graph

MAX_SUBGRAPHS = 5_000_000  # Of one graph, as they are grown.
MAX_WORK = 3e12


class Graphlets(EachGraph):
    """``graphlets`` is ``[N, 21]``: the connected induced subgraphs of five nodes, by shape, that
    lie within ``hops`` of each node."""

    attribute = "graphlets"

    def __init__(self, hops: int = 3) -> None:
        self.hops = hops

    def rows(self, graph: csr_array) -> np.ndarray:
        size = graph.shape[0]
        sets, counts = np.arange(size)[:, None], np.zeros((size, shapes().shape[1]), np.float32)
        while sets.shape[1] < NODES and len(sets):
            if graph.sum(1)[sets].sum() > MAX_SUBGRAPHS:
                raise InputError(
                    f"A graph of {size:,} nodes and {graph.nnz // 2:,} edges has "
                    f"too many subgraphs for GKNN to count: the limit is {MAX_SUBGRAPHS:,}."
                )
            at, new = (_members(sets, size) @ graph).nonzero()
            grown = np.column_stack([sets[at], new])[(sets[at] != new[:, None]).all(1)]
            sets = np.unique(np.sort(grown), axis=0)
        if not len(sets):
            return counts
        bits = graph[sets[:, EDGES[0]].ravel(), sets[:, EDGES[1]].ravel()].reshape(len(sets), -1)
        patterns = (bits << np.arange(bits.shape[1])).sum(1)
        near = (matrix_power(graph + eye_array(size), self.hops) > 0).astype(np.int8)
        for start in range(0, len(sets), 2**16):
            block = slice(start, start + 2**16)
            counts += (near @ _members(sets[block], size).T == NODES) @ shapes()[patterns[block]]
        return counts


def _members(sets: np.ndarray, size: int) -> csr_array:
    starts = np.arange(0, sets.size + 1, sets.shape[1])
    return csr_array((np.ones(sets.size, np.int8), sets.ravel(), starts), (len(sets), size))


class UnionCoefficients(EachGraph):
    """``edge_union`` is 1 plus each edge's share of the scores of those into its target.

    A score is the sum of the singular values of the hop distances within the subgraph of the
    edge's ends and their neighbours.
    """

    attribute = "edge_union"

    def forward(self, data: Data) -> Data:
        graph, edges = simple_graph(data), data.edge_index.cpu().numpy()
        ends, place = np.unique(np.sort(edges.T), axis=0, return_inverse=True)
        closed = graph + eye_array(graph.shape[0], dtype=np.int64, format="csr")
        if (work := (np.diff(closed.indptr)[ends].sum(1) ** 3.0).sum()) > MAX_WORK:
            raise InputError(
                f"UnionSNN's coefficients would take {work:.1e} operations, the cube of each "
                f"edge's neighbours, and the limit is {MAX_WORK:.0e}."
            )
        scores = np.zeros(len(ends))
        for start in range(0, len(ends), 2**15):
            block = slice(start, start + 2**15)
            scores[block] = _scores(graph, closed[ends[block, 0]] + closed[ends[block, 1]])
        scores = scores[place]
        share = scores / np.bincount(edges[1], scores)[edges[1]].clip(1e-12)
        data.edge_union = torch.from_numpy(1 + share).to(data.edge_index.device, torch.float32)
        return data


def _scores(graph: csr_array, unions: csr_array) -> np.ndarray:
    """No two nodes of a union are more than three hops apart."""
    sizes = np.diff(unions.indptr)
    scores = np.zeros(len(sizes))
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for part in np.array_split(
            alike, min(len(alike), 1 + len(alike) * int(size) ** 2 // 2**22)
        ):
            nodes = unions[part].indices.reshape(-1, size, 1)
            rows, columns = (side.ravel() for side in np.broadcast_arrays(nodes, nodes.mT))
            one = graph[rows, columns].reshape(-1, size, size) + np.eye(size)
            distance = 3 - (one @ one > 0) - one - np.eye(size)
            scores[part] = np.abs(np.linalg.eigvalsh(distance)).sum(1)
    return scores
