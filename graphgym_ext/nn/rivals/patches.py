"""Networks on overlapping patches: Cluster-GT (Huang et al.) and Graph-MLP-Mixer (He et al.).

``parts`` is ``[N, draws]``, from ``transforms.Partition``. A patch is a part and its neighbours.
"""

import torch
from torch import Tensor
from torch.nn import (
    GELU,
    BatchNorm1d,
    Dropout,
    LayerNorm,
    Linear,
    Module,
    ModuleList,
    Parameter,
    ReLU,
    Sequential,
)
from torch.nn.functional import elu, one_hot
from torch_geometric.utils import scatter

from graphgym_ext.nn.blocks import edge_messages, normed, perceptron
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.sparse import adjacency


def members(graphs: Graphs, parts: Tensor, count: int, training: bool) -> Tensor:
    """Returns ``[N, P]``: whether each node is in each patch. Training takes any of the draws."""
    draw = torch.randint(parts.size(1) if training else 1, (graphs.size,), device=parts.device)
    own = one_hot(parts.gather(1, draw[graphs.batch, None])[:, 0], count).float()
    return adjacency(graphs.edge_index, len(own), "loops") @ own > 0


class ClusterGT(Module):
    """Node-to-cluster attention. ``walks`` is the random-walk encoding, of ``steps`` steps.

    Args:
        binary: Whether patches that share a node weigh alike, and not by how many they share.
    """

    plain_only = "it pads every graph to the batch's largest"

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        patches: int = 16,
        steps: int = 8,
        dropout: float = 0.0,
        binary: bool = False,
    ) -> None:
        super().__init__()
        self.patches, self.binary = patches, binary
        mlp = perceptron([in_channels + steps, channels, channels])
        self.gin = Sequential(mlp, ReLU(), BatchNorm1d(channels), ReLU(), LayerNorm(channels))
        self.inner, self.outer = (
            ModuleList(
                Sequential(perceptron([channels] * 3, dropout), LayerNorm(channels))
                for _ in range(2)
            )
            for _ in range(2)
        )
        self.key, self.value = Linear(channels, channels), Linear(channels, channels)
        self.head = perceptron([2 * channels, channels, out_channels], dropout)

    def forward(self, graphs: Graphs, parts: Tensor, walks: Tensor) -> Tensor:
        x = torch.cat([graphs.x, walks.to(graphs.x.dtype)], 1)
        h = self.gin(x + graphs.matrix() @ x)
        member = graphs.padded(members(graphs, parts, self.patches, False).to(h.dtype))[0].mT
        h, sizes, shared = graphs.padded(h)[0], member.sum(2, keepdim=True), member @ member.mT
        to_patch, to_node = (
            1 + elu(outer(member @ inner(h)))
            for inner, outer in zip(self.inner, self.outer, strict=True)
        )
        key, mean = self.key(h), member / sizes.clamp_min(1)
        scale = shared.sum(2, keepdim=True).clamp_min(1).rsqrt()
        near = (shared > 0).to(h.dtype) if self.binary else scale * shared * scale.mT
        weight = (
            (near * (to_patch @ (1 + elu(mean @ key)).mT)) @ member * (to_node @ (1 + elu(key)).mT)
        )
        out = weight @ self.value(h) / (weight.sum(2, keepdim=True) + 1e-6)
        return self.head(torch.cat([out, mean @ h], 2).sum(1) / (sizes > 0).sum(1))


class GraphMLPMixer(Module):
    """GINE within each patch, and then an MLP-Mixer over the patches. It depends on their order.

    Args:
        steps: The width of ``walks``, the nodes' random-walk encoding.
        patch_steps: The length of that between patches.
    """

    plain_only = "the patches' size depends on the data"

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        num_layers: int = 4,
        mixers: int = 2,
        patches: int = 32,
        steps: int = 0,
        patch_steps: int = 8,
        dropout: float = 0.0,
        mixer_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.patches, self.patch_steps = patches, patch_steps
        self.embed = Linear(in_channels, channels) if in_channels != channels else Sequential()
        self.of_walks = normed(steps, channels) if steps else None
        self.of_patch_walks = normed(patch_steps, channels) if patch_steps else None
        self.convs = ModuleList(_GINE(channels, dropout) for _ in range(num_layers))
        self.of_means = ModuleList(normed(channels, channels) for _ in range(num_layers - 1))
        self.mixers = Sequential(*(_Mixer(channels, patches, mixer_dropout) for _ in range(mixers)))
        self.norm = LayerNorm(channels)
        self.head = Sequential(normed(channels, channels), Linear(channels, out_channels))

    def forward(self, graphs: Graphs, parts: Tensor, walks: Tensor) -> Tensor:
        x = self.embed(graphs.x)
        x = x + self.of_walks(walks.to(x.dtype)) if self.of_walks else x
        member = members(graphs, parts, self.patches, self.training)
        node, slot = member.nonzero().T
        patch, count = graphs.batch[node] * self.patches + slot, graphs.size * self.patches
        edge, slot = member[graphs.edge_index].all(0).nonzero().T
        copies = member.flatten().cumsum(0).view(member.shape) - 1
        edges = copies[graphs.edge_index[:, edge], slot]
        edge_attr, x = None if graphs.edge_attr is None else graphs.edge_attr[edge], x[node]
        for depth, conv in enumerate(self.convs):
            if depth:
                x = x + self.of_means[depth - 1](scatter(x, patch, 0, count, "mean")[patch])
                x = scatter(x, node, 0, len(member), "mean")[node]
            x = conv(x, edges, edge_attr)
        tokens, dense = scatter(x, patch, 0, count, "mean"), graphs.padded(member.to(x.dtype))[0]
        if self.of_patch_walks:
            tokens = tokens + self.of_patch_walks(self._returns(dense.mT @ dense).flatten(0, 1))
        tokens = self.norm(self.mixers(tokens.unflatten(0, (graphs.size, -1))))
        used = dense.any(1)[..., None]
        return self.head((tokens * used).sum(1) / used.sum(1))

    def _returns(self, shared: Tensor) -> Tensor:
        powers = [shared / shared.sum(2, keepdim=True).clamp_min(1)]
        while len(powers) < self.patch_steps:
            powers.append(powers[-1] @ powers[0])
        return torch.stack([power.diagonal(dim1=1, dim2=2) for power in powers], 2)


class _GINE(Module):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.eps = Parameter(torch.zeros(()))
        self.mlp = Sequential(
            normed(channels, channels), normed(channels, channels), Dropout(dropout)
        )
        self.out = Linear(channels, channels)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> Tensor:
        return self.out(x + self.mlp((1 + self.eps) * x + edge_messages(x, edge_index, edge_attr)))


class _Mixer(Module):
    def __init__(self, channels: int, patches: int, dropout: float) -> None:
        super().__init__()
        widths = [patches, 4 * channels, patches], [channels, max(1, channels // 2), channels]
        self.tokens, self.channels = (
            Sequential(Dropout(dropout), perceptron(sizes, dropout, GELU)) for sizes in widths
        )
        self.norms = ModuleList(LayerNorm(channels) for _ in range(2))

    def forward(self, z: Tensor) -> Tensor:
        z = z + self.tokens(self.norms[0](z).mT).mT
        return z + self.channels(self.norms[1](z))
