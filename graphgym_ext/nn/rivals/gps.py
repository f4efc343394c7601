"""The layer of GraphGPS (Rampášek et al.), and Graph-Mamba's global part (Wang et al.)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Identity, Module, MultiheadAttention

from graphgym_ext.errors import require
from graphgym_ext.nn.blocks import GCN, Activation
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.nn.rivals.classic import GIN, Block, FeedForward
from graphgym_ext.nn.rivals.gated_gcn import GatedGCNConv

LOCAL = ("GCN", "GIN", "GINE", "CustomGatedGCN", "None")


class Attention(Module):
    """Attention among all of a graph's nodes."""

    plain_only, pads = "it pads every graph to the batch's largest", True

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = MultiheadAttention(channels, heads, dropout, batch_first=True)
        self.pair_floats = 4 * heads

    def forward(self, graphs: Graphs) -> Tensor:
        x, real = graphs.padded(graphs.x)
        return self.attention(x, x, x, key_padding_mask=~real, need_weights=False)[0][real]


class Scan(Module):
    """Mamba over each graph's nodes, from the lowest degree up, with ties in random order.

    An evaluation averages over ``draws`` orders, which depend only on each node's place.
    """

    plain_only = Attention.plain_only

    def __init__(self, channels: int, draws: int = 5) -> None:
        super().__init__()
        mamba = require("mambapy.mamba", "rivals")
        self.mamba = mamba.MambaBlock(mamba.MambaConfig(channels, 1, expand_factor=1))
        self.draws = draws

    def forward(self, graphs: Graphs) -> Tensor:
        x = graphs.x
        if self.training:
            return self._scan(graphs, torch.rand(len(x), device=x.device))
        places = graphs.places()
        noise = np.random.RandomState(0).rand(int(places.max()) + 1, self.draws)
        draws = torch.from_numpy(noise).to(x.device)[places].unbind(1)
        return torch.stack([self._scan(graphs, draw) for draw in draws]).mean(0)

    def _scan(self, graphs: Graphs, noise: Tensor) -> Tensor:
        degree = graphs.edge_index[0].bincount(minlength=len(noise))
        order = (degree + noise.double()).argsort()
        order = order[graphs.batch[order].argsort(stable=True)]
        x, real = graphs.padded(graphs.x[order])
        return self.mamba(x)[real][order.argsort()]


class GPSLayer(Module):
    """A ``local`` convolution beside a global part, each with a residual and norm, then an MLP."""

    def __init__(
        self,
        channels: int,
        local: str,
        everywhere: Module | None,
        dropout: float,
        act: Activation,
        norm: bool = True,
    ) -> None:
        super().__init__()
        conv: Module | None = None
        after = []
        if local == "CustomGatedGCN":
            conv = GatedGCNConv(channels, channels, dropout, act=act)
            after = [BatchNorm1d(channels), act()]
        elif local != "None":
            conv = (
                GCN(channels, channels) if local == "GCN" else GIN(channels, local == "GINE", act)
            )
        finish = BatchNorm1d if norm else Identity
        self.local = conv and Block(conv, after, dropout, finish=finish(channels))
        self.everywhere, self.norm = everywhere, everywhere and finish(channels)
        self.dropout, self.feed = Dropout(dropout), FeedForward(channels, dropout, act, norm)

    def forward(self, graphs: Graphs) -> Graphs:
        out = self.local(graphs) if self.local else graphs
        x = out.x
        if self.everywhere and self.norm:
            far = self.norm(graphs.x + self.dropout(self.everywhere(graphs)))
            x = x + far if self.local else far
        return out._replace(x=self.feed(x))
