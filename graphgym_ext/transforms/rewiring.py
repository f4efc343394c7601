"""What rewirings that edit one undirected graph at a time have in common."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import coalesce, cumsum, to_undirected


class Rewiring(BaseTransform):
    """Stores the edited, undirected graphs as :obj:`edge_index_rewired`. Self-loops stay."""

    def edit(self, pairs: np.ndarray, num_nodes: int, x: Tensor | None) -> np.ndarray:
        """Returns one graph's new edges. Both lists are ``[E, 2]``, with each edge once."""
        raise NotImplementedError

    def forward(self, data: Data) -> Data:
        n = data.num_nodes
        edges = coalesce(data.edge_index.cpu().sort(0).values, num_nodes=n)
        loops = edges[0] == edges[1]
        pairs = edges[:, ~loops].T.numpy()
        starts = [0, n] if data.batch is None else cumsum(data.batch.bincount()).tolist()
        pieces = np.split(pairs, np.searchsorted(pairs[:, 0], starts[1:-1]))
        result = [edges[:, loops]]
        for start, end, piece in zip(starts[:-1], starts[1:], pieces, strict=True):
            if len(piece):
                x = None if data.x is None else data.x[start:end]
                result.append(torch.from_numpy(self.edit(piece - start, end - start, x).T + start))
        rewired = to_undirected(torch.cat(result, dim=1), num_nodes=n)
        data.edge_index_rewired = rewired.to(data.edge_index.device)
        return data

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def symmetric_matrix(pairs: np.ndarray, num_nodes: int) -> csr_array:
    both = np.concatenate([pairs, pairs[:, ::-1]])
    return csr_array((np.ones(len(both), dtype=bool), tuple(both.T)), (num_nodes, num_nodes))
