"""Cutting each graph into parts with METIS."""

import numpy as np
from scipy.sparse import csr_array, triu

from graphgym_ext.errors import require
from graphgym_ext.transforms.each_graph import EachGraph

_HIDDEN = 0.09  # Graph-MLP-Mixer hides 30% of the arcs, and an edge goes only with both.


class Partition(EachGraph):
    """``parts`` is ``[N, draws]``: each node's part. Draws after the first hide some edges first.

    In a graph of no more than ``parts`` nodes, each gets a random part of its own.
    """

    attribute = "parts"

    def __init__(self, parts: int, draws: int = 1) -> None:
        self.parts, self.draws = parts, draws

    def rows(self, graph: csr_array) -> np.ndarray:
        metis, size = require("pymetis", "rivals"), graph.shape[0]
        random, columns = np.random.RandomState([size, graph.nnz]), []
        for draw in range(self.draws):
            if size <= self.parts:
                columns.append(random.permutation(self.parts)[:size])
                continue
            half = triu(graph, format="csr")
            half.data *= random.rand(half.nnz) >= _HIDDEN * bool(draw)
            seen = half + half.T
            edges = metis.CSRAdjacency(seen.indptr, seen.indices)
            columns.append(metis.part_graph(self.parts, edges, recursive=True).vertex_part)
        return np.stack(columns, 1).astype(np.int64)
