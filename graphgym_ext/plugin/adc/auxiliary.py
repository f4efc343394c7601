"""Auxiliary losses that reach the optimizer under any training loop."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from graphgym_ext.plugin import context


def with_loss(batch: Data, x: Tensor, loss: Tensor) -> Tensor:
    """Adds the mean of ``loss`` to whatever is minimised through ``x``, and returns ``x``."""
    if context.has_channel(batch):
        context.add_loss(batch, loss)
        return x
    return _AttachLoss.apply(x, loss.mean())


class _AttachLoss(torch.autograd.Function):
    """GraphGym's own losses see only ``(pred, true)``, so this gives the extra term its gradient
    of one when the backward pass reaches ``x``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, loss: Tensor) -> Tensor:
        ctx.save_for_backward(loss)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return grad, torch.ones_like(ctx.saved_tensors[0])
