"""How the ``K`` high-level units of a graph exchange information. Units are ``[G, K, F]``."""

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module
from torch_geometric.nn import Linear

from graphgym_ext.ops import references


class UnitAttention(Module):
    """A post-norm Transformer block with a ReLU feed-forward part of twice the width.

    It computes what :class:`torch.nn.TransformerEncoderLayer` does, whose fused attention has no
    batching rule and so cannot run under ``vmap``.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or channels % heads:
            raise ValueError(f"'channels' ({channels}) must be a multiple of 'heads' ({heads})")
        self.heads = heads
        self.lin_qkv = Linear(channels, 3 * channels, True, "glorot", "zeros")
        self.lin_out = Linear(channels, channels, bias_initializer="zeros")
        self.norm1 = LayerNorm(channels)
        self.lin1 = Linear(channels, 2 * channels)
        self.lin2 = Linear(2 * channels, channels)
        self.norm2 = LayerNorm(channels)

    def reset_parameters(self) -> None:
        for module in self.children():
            module.reset_parameters()  # type: ignore[operator]

    def forward(self, z: Tensor) -> Tensor:
        z = _add_norm(self.norm1, z, self.lin_out(self._attend(self.lin_qkv(z))))
        return _add_norm(self.norm2, z, self.lin2(self.lin1(z).relu()))

    def _attend(self, qkv: Tensor) -> Tensor:
        small = max(qkv.size(1), qkv.size(2) // 3 // self.heads) <= 64
        if small and references.unit_attention.serves(qkv):
            return references.unit_attention([qkv], [self.heads])[0]
        query, key, value = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weight = (query @ key.mT * query.size(-1) ** -0.5).softmax(-1)
        return (weight @ value).transpose(1, 2).flatten(2)


def _add_norm(norm: LayerNorm, z: Tensor, update: Tensor) -> Tensor:
    if z.size(2) > 512 or not references.add_norm.serves(z):
        return norm(z + update)
    tensors = [z.flatten(0, 1), update.flatten(0, 1), norm.weight, norm.bias]
    return references.add_norm(tensors, [norm.eps])[0].view(z.shape)


class UnitConvolution(Module):
    """One GCN step with a ReLU, on a dense weighted adjacency ``[G, K, K]``."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lin = Linear(channels, channels, True, "glorot", "zeros")

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()

    def forward(self, z: Tensor, adjacency: Tensor) -> Tensor:
        adjacency = adjacency + torch.eye(z.size(1), dtype=z.dtype, device=z.device)
        scale = adjacency.sum(2, keepdim=True).rsqrt()
        return self.lin((scale * adjacency * scale.mT) @ z).relu()
