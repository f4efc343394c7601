"""A residual sum and its layer norm."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run, tile

_ROWS = 16


@triton.jit
def _norm(
    x, y, weight, weight_step, bias, bias_step, out, grad_sum, parts, rows, width, eps,
    BACK: tl.constexpr, ROWS: tl.constexpr, F: tl.constexpr,
):  # fmt: skip
    """``out`` is written or, going back, holds its own gradient."""
    run, feature = tl.program_id(1).to(tl.int64), tl.arange(0, F)
    row, used = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], feature < width
    place, inside = (run * rows + row) * width + feature[None, :], (row < rows) & used[None, :]
    value = tl.load(x + place, inside, 0.0) + tl.load(y + place, inside, 0.0)
    value = tl.where(inside, value - tl.sum(value, 1)[:, None] / width, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(value * value, 1)[:, None] / width + eps)
    value, gain = value * inverse, tl.load(weight + run * weight_step + feature, used, 0.0)[None, :]
    if BACK:
        grad = tl.load(out + place, inside, 0.0)
        parts += (run * tl.num_programs(0) + tl.program_id(0)) * 2 * width + feature
        tl.store(parts, tl.sum(grad * value, 0), used)
        tl.store(parts + width, tl.sum(grad, 0), used)
        grad *= gain
        grad -= (tl.sum(grad, 1)[:, None] + value * tl.sum(grad * value, 1)[:, None]) / width
        tl.store(grad_sum + place, grad * inverse, inside)
    else:
        shift = tl.load(bias + run * bias_step + feature, used, 0.0)[None, :]
        tl.store(out + place, value * gain + shift, inside)


def _launch(inputs: tuple[Tensor, ...], out: Tensor, eps: float, *grads: Tensor) -> None:
    (x, y, weight, bias), (runs, rows, width) = inputs, out.shape
    _norm[triton.cdiv(rows, _ROWS), runs](
        *(x.contiguous(), y.contiguous(), *by_run(weight), *by_run(bias), out),
        *(*(grads or (None, None)), rows, width, eps, bool(grads), _ROWS, tile(width)),
    )


def forward(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    out = x.new_empty(x.shape)
    _launch((x, y, weight, bias), out, eps)
    return [out]


def backward(
    x: Tensor, y: Tensor, weight: Tensor, bias: Tensor, out: Tensor, grad: Tensor, eps: float
) -> list[Tensor]:
    runs, rows, width = x.shape
    grad_sum, parts = x.new_empty(x.shape), x.new_empty(runs, triton.cdiv(rows, _ROWS), 2, width)
    _launch((x, y, weight, bias), grad.contiguous(), eps, grad_sum, parts)
    return [grad_sum, grad_sum, *parts.sum(1).unbind(1)]
