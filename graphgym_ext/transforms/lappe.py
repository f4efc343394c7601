"""Laplacian positional encoding."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from graphgym_ext.errors import InputError
from graphgym_ext.transforms.each_graph import EachGraph

MAX_NODES = 20_000


class LapPE(EachGraph):
    """The lowest eigenpairs of each graph's Laplacian, as GraphGPS takes them.

    ``pestat_LapPE`` is ``[N, frequencies, 3]``: the node's entry in each unit eigenvector, the
    eigenvalue, and a 1. All three are 0 where a graph has too few nodes.

    Args:
        normalized: Whether it is :math:`I - D^{-1/2} A D^{-1/2}`, and not :math:`D - A`.
    """

    attribute = "pestat_LapPE"

    def __init__(self, frequencies: int = 10, normalized: bool = False) -> None:
        self.frequencies, self.normalized = frequencies, normalized

    def rows(self, graph: csr_array) -> np.ndarray:
        if (size := graph.shape[0]) > MAX_NODES:
            raise InputError(
                f"LapPE decomposes a dense matrix, and takes graphs of up to {MAX_NODES:,} nodes. "
                f"One here has {size:,}. Use RWSE, or no encoding."
            )
        degree, count = graph.sum(1), min(size, self.frequencies)
        laplacian = np.diag(degree.astype(float)) - graph
        if self.normalized:
            scale = degree.clip(1) ** -0.5
            laplacian = np.eye(size) - scale[:, None] * graph.toarray() * scale
        values, vectors = eigh(laplacian, subset_by_index=(0, count - 1))
        rows = np.zeros((size, self.frequencies, 3), np.float32)
        rows[:, :count] = np.stack(np.broadcast_arrays(vectors, values.clip(0), 1), 2)
        return rows
