"""Sinkhorn pooling over several levels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Dropout, Module, ModuleList

from graphgym_ext.nn.blocks import GCN
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.nn.prototype_encoder import PrototypeEncoder
from graphgym_ext.ops.chunks import Chunks
from graphgym_ext.ops.coarsening import coarsen


class SinkhornLevel(PrototypeEncoder):
    """Coarsens each graph to its units, joined by :math:`S^T A S`."""

    def pool(self, graphs: Graphs) -> Graphs:
        chunks = Chunks.of(graphs.x, graphs.batch, graphs.size)
        units = self(graphs.x, chunks)
        mass = units.mass
        if graphs.mass is not None:
            mass = chunks.pool(units.s, chunks.split(graphs.mass[:, None]))
        return graphs.complete(units.z, coarsen(units.s, chunks, graphs.matrix()), mass)


class HierarchicalSinkhornPooling(Module):
    r"""A readout that coarsens, convolves, and does both again. The ADC-GNN paper has none such.

    .. math::
        \mathbf{X} \leftarrow \mathrm{units}(\mathbf{X}), \quad
        \mathbf{A} \leftarrow \mathbf{S}^\top \mathbf{A S}, \quad
        \mathbf{m} \leftarrow \mathbf{S}^\top \mathbf{m}, \quad
        \mathbf{X} \leftarrow \mathbf{X} + \mathrm{ReLU}(\mathrm{GCN}(\mathbf{X}, \mathbf{A}))

    Units are those of :class:`SinkhornPooling`, and every node starts with a mass of 1. The result
    is the mean over levels of :math:`\mathbf{m}^\top \mathbf{X}`. No shape depends on the data.

    Args:
        channels: The size of each input and output sample.
        sizes: The number of units at each level.
        num_layers: The convolutions at each level. (default: ``1``)
        dropout: Dropout on their outputs. (default: ``0``)
        **options: Further arguments of :class:`SinkhornPooling`.
    """

    def __init__(
        self,
        channels: int,
        sizes: Sequence[int],
        num_layers: int = 1,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.levels: Any = ModuleList(SinkhornLevel(channels, size, **options) for size in sizes)
        self.convs: Any = ModuleList(
            ModuleList(GCN(channels, channels) for _ in range(num_layers)) for _ in sizes
        )
        self.dropout = Dropout(dropout)

    def forward(self, graphs: Graphs) -> Tensor:
        sums = []
        for level, convs in zip(self.levels, self.convs, strict=True):
            graphs = level.pool(graphs)
            for conv in convs:
                graphs = graphs._replace(x=graphs.x + self.dropout(conv(graphs).relu()))
            sums.append(graphs.total(graphs.x * graphs.mass[:, None]))
        return torch.stack(sums).mean(0)
