"""Normalisations with hand-written gradients, which take a third of autograd's passes."""

from typing import Any

import torch
from torch import Tensor


def l2_normalize(x: Tensor) -> Tensor:
    """Scales each row of ``[N, F]`` features to unit length, as ``F.normalize`` does."""
    return _L2Normalize.apply(x)[0]


def masked_batch_norm(
    x: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises ``[N, F]`` features by the rows whose ``mask`` is 1 rather than 0.

    Returns the output, and the mean and biased variance of those rows. The other rows come out as
    ``bias``, and must receive no gradient.
    """
    return _MaskedBatchNorm.apply(x, mask, weight, bias, eps)[:3]


class _L2Normalize(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_min(1e-12).reciprocal()
        return x * scale, scale

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Tensor:
        out, scale = ctx.saved_tensors
        along = (grad * out).sum(1, keepdim=True)
        return torch.addcmul(grad, out, along, value=-1).mul_(scale)


class _MaskedBatchNorm(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, ...]:
        share = mask / mask.sum()
        mean = share @ x
        centred = (x - mean).mul_(mask.unsqueeze(1))
        variance = share @ (centred * centred)
        scale = (variance + eps).rsqrt()
        return torch.addcmul(bias, centred, scale * weight), mean, variance, centred, scale, share

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs[2], *output[3:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        weight, centred, scale, share = ctx.saved_tensors
        grad_bias = grad.sum(0)
        grad_weight = (grad * centred).sum(0) * scale
        through_statistics = torch.addcmul(grad_bias, centred, grad_weight * scale)
        grad_x = torch.addcmul(grad, through_statistics, share.unsqueeze(1), value=-1)
        return grad_x.mul_(scale * weight), None, grad_weight, grad_bias, None
