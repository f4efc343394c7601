"""The parts of AGMixup, from "AGMixup: Adaptive Graph Mixup for Semi-supervised Node
Classification": a loss on pairs of labelled nodes' neighbourhoods, joined at their centres.

Shapes: ``T`` centres, ``M`` nodes in all their subgraphs together, ``C`` classes.
"""

import math

import torch
from torch import Tensor
from torch_geometric.utils import k_hop_subgraph, subgraph

from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.ops.sparse import SparseMatrix

MAX_EDGES = 10_000_000
MAX_FEATURES = 100_000_000


class Subgraphs:
    """The neighbourhoods of ``centres``, side by side, numbered with all centres first.

    A permutation uses each subgraph once as a first and once as a second partner. So the mixed
    graphs are always two copies of this one, with the second copy's centres renamed.

    Args:
        centres (torch.Tensor): The ``[T]`` labelled nodes.
        x (torch.Tensor): The whole graph's features.
        graphs (dict): Edge indices by name. ``edge_index`` decides the neighbourhoods.
        hops (int): Their radius.
    """

    def __init__(self, centres: Tensor, x: Tensor, graphs: dict[str, Tensor], hops: int) -> None:
        self.centres = centres
        others: list[Tensor] = []
        edges: dict[str, list[Tensor]] = {name: [] for name in graphs}
        edge_ids = []
        per_node = x.matrix.value.numel() / len(x) if isinstance(x, SparseFeatures) else x.size(1)
        size, num_edges = len(centres), 0
        local = centres.new_empty(len(x))
        for index, centre in enumerate(centres.tolist()):
            nodes, *_ = k_hop_subgraph(centre, hops, graphs["edge_index"], num_nodes=len(x))
            others.append(nodes[nodes != centre])
            local[centre] = index
            local[others[-1]] = torch.arange(size, size + len(nodes) - 1, device=local.device)
            size += len(nodes) - 1
            for name, graph in graphs.items():
                inside, _, mask = subgraph(nodes, graph, num_nodes=len(x), return_edge_mask=True)
                edges[name].append(local[inside])
                num_edges += inside.size(1)
                if name == "edge_index":
                    edge_ids.append(mask.nonzero().flatten())
            if num_edges > MAX_EDGES or size * per_node > MAX_FEATURES:
                raise InputError(
                    f"The {hops}-hop neighbourhoods of the training nodes pass AGMixup's limit of "
                    f"{MAX_EDGES:,} edges or {MAX_FEATURES:,} feature values. Use fewer hops."
                )
        self.others = torch.cat(others)
        self.edges = {name: torch.cat(parts, dim=1) for name, parts in edges.items()}
        self.edge_ids = torch.cat(edge_ids).repeat(2)
        own = torch.arange(len(centres), device=centres.device)
        counts = centres.new_tensor([len(part) for part in others])
        row, col = (
            torch.cat([own, own.repeat_interleave(counts)]),
            torch.cat([centres, self.others]),
        )
        self.mean = SparseMatrix.from_coo(row, col, 1 / (counts[row] + 1), (len(centres), len(x)))
        self._entries = _rows(x, self.others) if isinstance(x, SparseFeatures) else None

    def mix_edges(self, partner: Tensor) -> dict[str, Tensor]:
        """Returns the mixed graphs' edges. Node ``i < T`` merges centres ``i`` and
        ``partner[i]``."""
        start = len(self.centres) + len(self.others)
        second = torch.arange(start, start + len(self.others), device=partner.device)
        second = torch.cat([partner.argsort(), second])
        return {name: torch.cat([e, second[e]], dim=1) for name, e in self.edges.items()}

    def mix_features(self, x: Tensor, partner: Tensor, ratio: Tensor) -> Tensor:
        """Returns the mixed graphs' ``[2M - T, F]`` features, sparse if ``x`` is."""
        centres = x[self.centres]
        merged = centres[partner].lerp(centres, ratio.unsqueeze(1).to(centres.dtype))
        if self._entries is None or not isinstance(x, SparseFeatures):
            return torch.cat([merged, *[x[self.others]] * 2])
        row, col, value = self._entries
        merged_row, merged_col = merged.nonzero(as_tuple=True)
        first, second = len(merged), len(merged) + len(self.others)
        matrix = SparseMatrix.from_coo(
            torch.cat([merged_row, first + row, second + row]),
            torch.cat([merged_col, col, col]),
            torch.cat([merged[merged_row, merged_col], value, value]),
            (second + len(self.others), x.size(1)),
        )
        return SparseFeatures.of(matrix)


def mixing_ratio(
    embedding: Tensor, probability: Tensor, partner: Tensor, beta: float, gamma: float
) -> Tensor:
    r"""Returns each pair's :math:`\lambda`, from its subgraphs' mean embeddings and predictions.

    .. math::
        \lambda_{ij} = \mathrm{clip}(\tfrac{1}{2} e^{-\gamma \lVert \mathbf{e}_i - \mathbf{e}_j
        \rVert^2} + \beta (u_i - u_j) / \ln C, 0, 1)

    where :math:`u` is the prediction's entropy in bits.
    """
    distance = (embedding - embedding[partner]).square().sum(1)
    bits = torch.special.entr(probability).sum(1) / math.log(2)
    doubt = (bits - bits[partner]) / math.log(probability.size(1))
    return (0.5 * (-gamma * distance).exp() + beta * doubt).clamp(0, 1)


def mixup_loss(logits: Tensor, y: Tensor, partner: Tensor, ratio: Tensor) -> Tensor:
    """Returns the mean over merged nodes of their two cross-entropies, weighted by ``ratio``."""
    own, other = logits.log_softmax(1).gather(1, torch.stack([y, y[partner]], dim=1)).unbind(1)
    return -(ratio * own + (1 - ratio) * other).mean()


def _rows(x: SparseFeatures, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the entries of ``x[rows]``, which may be too large to hold densely."""
    picked = x.dense().to_sparse().index_select(0, rows).coalesce()
    row, col = picked.indices()
    return row, col, picked.values()
