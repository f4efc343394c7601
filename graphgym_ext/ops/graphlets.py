"""The 21 connected graphs on five nodes."""

from functools import cache
from itertools import combinations, permutations

import numpy as np

NODES = 5
EDGES = np.array(list(combinations(range(NODES), 2))).T  # Bit b of a pattern is column b's edge.


@cache
def shapes() -> np.ndarray:
    """Returns ``[1024, 21]``: each pattern's shape as a one-hot row, or zeros if it falls apart."""
    count = EDGES.shape[1]
    graphs = np.zeros((2**count, NODES, NODES), np.int64)
    graphs[:, *EDGES] = np.arange(2**count)[:, None] >> np.arange(count) & 1
    graphs += graphs.transpose(0, 2, 1) + np.eye(NODES, dtype=np.int64)
    orders = np.array(list(permutations(range(NODES))))
    least = (graphs[:, orders[:, EDGES[0]], orders[:, EDGES[1]]] << np.arange(count)).sum(2).min(1)
    connected = np.linalg.matrix_power(graphs, NODES - 1).all((1, 2))
    return (least[:, None] == np.unique(least[connected])).astype(np.float32)
