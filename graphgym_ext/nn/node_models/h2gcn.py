"""Keeping a node, its neighbours and their neighbours apart."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_scipy_sparse_matrix

from graphgym_ext.errors import InputError
from graphgym_ext.nn.node_models.base import Layers, NodeModel, linear
from graphgym_ext.ops.sparse import SparseMatrix

MAX_PAIRS = 100_000_000
MAX_ROUNDS = 8
# Past this share of non-zeros a dense matrix is both smaller and faster.
DENSE_SHARE = 0.08

Ring = SparseMatrix | Tensor


class H2GCN(NodeModel):
    r"""The network from the `"Beyond Homophily in Graph Neural Networks"
    <https://arxiv.org/abs/2006.11468>`_ paper.

    .. math::
        \mathbf{R}^{(0)} = \sigma(\mathbf{X} \mathbf{W}), \quad \mathbf{R}^{(k)} =
        [\mathbf{A}_1 \mathbf{R}^{(k - 1)} \, \Vert \, \mathbf{A}_2 \mathbf{R}^{(k - 1)}]

    :math:`\mathbf{A}_d` joins nodes at distance exactly :math:`d`, whichever way the edges point,
    and is symmetrically normalised. One linear layer classifies all rounds side by side.

    Args:
        layers (Layers): Sizes, dropout and activation. ``num_layers`` counts the rounds.
    """

    limits_graph_size = True

    def __init__(self, layers: Layers) -> None:
        super().__init__(layers)
        if layers.num_layers > MAX_ROUNDS:
            raise InputError(
                f"Each round doubles H2GCN's width, so it takes at most {MAX_ROUNDS} rounds, "
                f"not {layers.num_layers}."
            )
        width = layers.hidden_channels
        self.lin_in = linear(layers.in_channels, width, bias=False)
        self.act = layers.activation()
        self.lin_out = linear(width * (2 ** (layers.num_layers + 1) - 1), layers.out_channels)

    def prepare(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None
    ) -> tuple[Ring, ...]:
        edges = to_scipy_sparse_matrix(remove_self_loops(edge_index)[0], num_nodes=len(x))
        one = (edges + edges.T).tocsr().astype(bool)
        pairs = np.minimum(one @ np.diff(one.indptr).astype(np.int64), len(x)).sum()
        if pairs > MAX_PAIRS:
            raise InputError(
                f"H2GCN would join up to {pairs:,} pairs of nodes at distance two. "
                f"Its limit is {MAX_PAIRS:,}."
            )
        rings = (ring.nonzero() for ring in (one, (one @ one) > one))
        return tuple(_normalize(torch.from_numpy(np.stack(ring)).long(), x) for ring in rings)

    def logits(self, x: Tensor, graph: tuple[Ring, ...]) -> Tensor:
        rounds = [self.act(self.lin_in(self.input_dropout(x)))]
        for _ in range(self.layers.num_layers):
            rounds.append(torch.cat([ring @ rounds[-1] for ring in graph], dim=1))
        return self.lin_out(self.dropout(torch.cat(rounds, dim=1)))


def _normalize(pairs: Tensor, x: Tensor) -> Ring:
    row, col = remove_self_loops(pairs.to(x.device))[0]
    scale = row.bincount(minlength=len(x)).to(x.dtype).rsqrt()
    value, shape = scale[row] * scale[col], (len(x), len(x))
    if len(value) > DENSE_SHARE * len(x) ** 2:
        return value.new_zeros(shape).index_put_((row, col), value)
    return SparseMatrix.from_coo(row, col, value, shape)
