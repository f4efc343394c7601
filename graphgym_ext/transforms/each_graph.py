"""Transforms that work on one simple undirected graph at a time."""

from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import cumsum


def simple_graph(data: Data) -> csr_array:
    """Returns the 0/1 matrix of the edges both ways, without loops."""
    edges = data.edge_index.cpu().numpy()
    edges = edges[:, edges[0] != edges[1]]
    matrix = csr_array((np.ones(edges.shape[1]), tuple(edges)), (data.num_nodes,) * 2)
    return (matrix + matrix.T > 0).astype(np.int64)


class EachGraph(BaseTransform):
    """Stores, as ``attribute``, the rows that :meth:`rows` gives for each graph's nodes."""

    attribute: str

    def rows(self, graph: csr_array) -> np.ndarray:
        raise NotImplementedError

    def forward(self, data: Data) -> Data:
        matrix = simple_graph(data)
        ends = [0, data.num_nodes] if data.batch is None else cumsum(data.batch.bincount()).tolist()
        rows = [self.rows(matrix[a:b, a:b]) for a, b in pairwise(ends) if b > a]
        data[self.attribute] = torch.from_numpy(np.concatenate(rows)).to(data.edge_index.device)
        return data

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"
