"""DiffPool, from "Hierarchical Graph Representation Learning with Differentiable Pooling"
(Ying et al.)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ModuleList
from torch.nn.functional import normalize
from torch_geometric.utils import coalesce

from graphgym_ext.nn.blocks import perceptron
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.chunks import Chunks
from graphgym_ext.ops.coarsening import coarsen
from graphgym_ext.ops.segment import segment_sum


def soft_pool(graphs: Graphs, shares: Tensor) -> Graphs:
    """Pools by ``[N, K]`` shares, and adds each graph's link and entropy losses.

    The first is the root mean square of :math:`A - S S^T`, for which no ``[n, n]`` matrix is made.
    """
    chunks = Chunks.of(graphs.x, graphs.batch, graphs.size)
    s = chunks.split(shares).permute(2, 0, 1) * chunks.mask
    coarse, gram = coarsen(s, chunks, graphs.matrix()), chunks.pool(s, s.permute(1, 2, 0))
    weight = shares.new_ones(graphs.edge_index.size(1)) if graphs.weight is None else graphs.weight
    edges, weight = coalesce(graphs.edge_index, weight, len(shares))
    square = segment_sum(weight.square(), graphs.batch[edges[0]], graphs.size)
    square = square - 2 * coarse.diagonal(dim1=1, dim2=2).sum(1) + gram.square().sum((1, 2))
    entropy = graphs.total(torch.special.entr(shares + 1e-15).sum(1))
    loss = graphs.loss + (square.clamp_min(1e-12).sqrt() + entropy) / graphs.counts()
    return graphs._replace(loss=loss).complete(chunks.pool(s, chunks.split(graphs.x)), coarse)


class SAGE(Module):
    """Mean GraphSAGE layers with unit rows and batch norm. Returns all their outputs."""

    def __init__(self, in_channels: int, channels: int, num_layers: int) -> None:
        super().__init__()
        widths = [in_channels, *[channels] * (num_layers - 1)]
        self.lins = ModuleList(Linear(2 * width, channels) for width in widths)
        self.norms = ModuleList(BatchNorm1d(channels) for _ in widths)

    def forward(self, graphs: Graphs) -> Tensor:
        outs, mean = [graphs.x], graphs.matrix("mean")
        for lin, norm in zip(self.lins, self.norms, strict=True):
            outs.append(norm(normalize(lin(torch.cat([outs[-1], mean @ outs[-1]], 1))).relu()))
        return torch.cat(outs[1:], 1)


class DiffPool(Module):
    """Returns logits from each level's maximum, and each graph's auxiliary loss.

    Args:
        sizes: The clusters of each level.
        num_layers: The layers of each embedding and assignment network.
    """

    plain_only = "its batch norms run over clusters"

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        sizes: Sequence[int],
        num_layers: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        joined = channels * num_layers
        widths = [in_channels, *[joined] * len(sizes)]
        self.embed = ModuleList(SAGE(width, channels, num_layers) for width in widths)
        self.assign = ModuleList(
            torch.nn.Sequential(SAGE(width, channels, num_layers), Linear(joined, size))
            for width, size in zip(widths, sizes, strict=False)
        )
        self.head = perceptron([joined * len(widths), channels, out_channels], dropout)

    def forward(self, graphs: Graphs) -> tuple[Tensor, Tensor]:
        maxima = []
        for depth, embed in enumerate(self.embed):
            embedded = graphs._replace(x=embed(graphs))
            maxima.append(embedded.max())
            if depth < len(self.assign):
                graphs = soft_pool(embedded, self.assign[depth](graphs).softmax(1))
        return self.head(torch.cat(maxima, 1)), torch.as_tensor(graphs.loss)
