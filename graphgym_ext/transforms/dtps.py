"""Rewiring by feature similarity."""

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import coalesce, to_undirected

from graphgym_ext.errors import InputError, suggest
from graphgym_ext.ops.similarity import Similarity, feature_bits, most_similar

SIMILARITIES = ("lsc", "cosine")


class DTPS(BaseTransform):
    r"""The rewiring of LEDF-GNN's dual-topology parallel strategy: each node gains an edge to
    the :math:`k` other nodes of its graph whose features are most like its own.

    .. math::
        \mathrm{LSC}(i, j) = |B_i \land B_j| - \gamma \, |B_i \oplus B_j|

    :math:`B` is the features if they are all 0 or 1. Otherwise it marks the entries whose
    magnitude exceeds the mean magnitude of their row. The ranking is exact, and ties are spread
    evenly over the nodes. The result, which includes the original edges, is stored as
    :obj:`edge_index_rewired`. A batch of graphs gives the same edges as one graph at a time.

    Args:
        k (int): The number of nodes :math:`k` that each node chooses.
        gamma (float, optional): The penalty :math:`\gamma` for a bit that differs.
            (default: :obj:`0.1`)
        similarity (str, optional): :obj:`"lsc"`, or :obj:`"cosine"` of the raw features.
            (default: :obj:`"lsc"`)
        symmetric (bool, optional): Whether every edge also gets its reverse. If not, a new edge
            has the node that chose it as its source. (default: :obj:`True`)
        signed (bool, optional): Whether a large negative entry sets another bit than a large
            positive one. (default: :obj:`False`)

    Shapes:
        - **input:** :obj:`x` :math:`(N, F)`, :obj:`edge_index` :math:`(2, E)`
        - **output:** :obj:`edge_index_rewired` :math:`(2, E')`, sorted and without repeats
    """

    def __init__(
        self,
        k: int,
        gamma: float = 0.1,
        similarity: Similarity = "lsc",
        symmetric: bool = True,
        signed: bool = False,
    ) -> None:
        if similarity not in SIMILARITIES:
            raise InputError(
                f"Unknown similarity {similarity!r}. {suggest(similarity, SIMILARITIES)}"
            )
        if not (k >= 0 and 0 <= gamma < torch.inf):
            raise InputError(f"DTPS needs k >= 0 and gamma >= 0, not k={k} and gamma={gamma}.")
        self.k, self.gamma, self.similarity, self.symmetric = k, gamma, similarity, symmetric
        self.signed = signed

    def forward(self, data: Data) -> Data:
        x = node_features(data, "DTPS")
        if self.signed and self.similarity == "lsc" and (x < 0).any():
            bits = feature_bits(x)
            x = torch.cat([bits & (x > 0), (bits & (x < 0))[:, (x < 0).any(0)]], dim=1).float()
        with torch.autocast(x.device.type, enabled=False):
            edges = most_similar(x, self.k, self.gamma, self.similarity, data.batch)
        if data.edge_index is not None:
            edges = torch.cat([data.edge_index, edges], dim=1)
        merge = to_undirected if self.symmetric else coalesce
        data.edge_index_rewired = merge(edges, num_nodes=len(x))
        return data

    def __repr__(self) -> str:
        return (
            f"DTPS(k={self.k}, gamma={self.gamma}, similarity={self.similarity!r}, "
            f"symmetric={self.symmetric}{', signed=True' * self.signed})"
        )


def node_features(data: Data, method: str) -> torch.Tensor:
    """Returns dense, finite ``[N, F]`` features, or says why ``method`` cannot run."""
    if data.x is None:
        raise InputError(f"{method} compares node features, and this graph has none.")
    x = data.x.detach().to_dense()
    if x.is_floating_point() and not x.sum().isfinite() and not x.isfinite().all():
        raise InputError(f"{method} cannot compare features that are NaN or infinite.")
    return x[:, None] if x.dim() == 1 else x
