"""The peer of our DCC layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, TransformerEncoderLayer
from torch_geometric.utils import to_dense_batch

from graphgym_ext.nn import DCCConv


class DenseDCC(Module):
    """DCC as it is usually written, with every graph padded to the batch's largest."""

    def __init__(self, layer: DCCConv) -> None:
        super().__init__()
        self.conv, self.gate, self.encoder = layer.conv, layer.fusion.gate, layer.fusion.encoder
        ours = self.encoder.block
        block = TransformerEncoderLayer(layer.channels, ours.heads, 1, 0.0, batch_first=True)
        block.self_attn.in_proj_weight = ours.lin_qkv.weight
        block.self_attn.in_proj_bias = ours.lin_qkv.bias
        block.self_attn.out_proj, block.linear1, block.linear2 = ours.lin_out, ours.lin1, ours.lin2
        block.norm1, block.norm2 = ours.norm1, ours.norm2
        self.block = block

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, num_graphs: int) -> Tensor:
        encoder = self.encoder
        dense, mask = to_dense_batch(x, batch, batch_size=num_graphs)
        padding = ~mask[..., None]
        h = F.normalize(dense, dim=2) @ F.normalize(encoder.prototypes).T / encoder.temperature
        target = (mask.sum(1) / h.size(2)).log()[:, None, None]
        for _ in range(encoder.iterations):
            h = h.log_softmax(2)
            mass = h.masked_fill(padding, -math.inf).logsumexp(1, keepdim=True)
            h = h + encoder.tau * (target - mass)
        s = h.softmax(2).masked_fill(padding, 0)
        high = (s @ self.block(encoder.lin(s.mT @ dense)))[mask]
        local = self.conv(x, edge_index)
        gate = self.gate(torch.cat([local, high], 1)).sigmoid()
        return gate * high + (1 - gate) * local
