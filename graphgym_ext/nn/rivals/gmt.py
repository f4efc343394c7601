"""GMT, from "Accurate Learning of Graph Representations with Graph Multiset Pooling"
(Baek et al.)."""

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, Parameter
from torch.nn.functional import scaled_dot_product_attention

from graphgym_ext.nn.blocks import GCN, perceptron
from graphgym_ext.nn.graphs import Graphs


class AttentionBlock(Module):
    """``z = norm(q + attention(q, k, v))``, and then ``norm(z + ReLU(Lin(z)))``."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.feed = Linear(channels, channels), Linear(channels, channels)
        self.norms = ModuleList(LayerNorm(channels) for _ in range(2))

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, real: Tensor | None = None
    ) -> Tensor:
        query = self.query(query).expand(len(key), -1, -1)
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (query, key, value)
        )
        seen = scaled_dot_product_attention(q, k, v, None if real is None else real[:, None, None])
        z = self.norms[0](query + seen.transpose(1, 2).flatten(2))
        return self.norms[1](z + self.feed(z).relu())


class GMT(Module):
    """GCN layers; seeds that attend to keys and values from GCNs; self-attention; one more seed."""

    plain_only = "it pads every graph to the batch's largest"

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        num_layers: int = 3,
        seeds: int = 16,
        heads: int = 4,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        widths = [in_channels, *[channels] * (num_layers - 1)]
        self.convs = ModuleList(GCN(width, channels) for width in widths)
        self.seeds, self.last_seed = (Parameter(torch.empty(n, channels)) for n in (seeds, 1))
        for weight in (self.seeds, self.last_seed):
            torch.nn.init.xavier_uniform_(weight)
        self.of_nodes = GCN(num_layers * channels, 2 * channels)
        self.of_seeds = ModuleList(Linear(channels, 2 * channels) for _ in range(2))
        self.blocks = ModuleList(AttentionBlock(channels, heads) for _ in range(3))
        self.head = perceptron([channels, channels, max(1, channels // 2), out_channels], dropout)

    def forward(self, graphs: Graphs) -> Tensor:
        outs = [graphs.x]
        for conv in self.convs:
            outs.append(conv(graphs._replace(x=outs[-1])).relu())
        pairs, real = graphs.padded(self.of_nodes(graphs._replace(x=torch.cat(outs[1:], 1))))
        z = self.blocks[0](self.seeds, *pairs.chunk(2, 2), real)
        z = self.blocks[1](z, *self.of_seeds[0](z).chunk(2, 2))
        return self.head(self.blocks[2](self.last_seed, *self.of_seeds[1](z).chunk(2, 2))[:, 0])
