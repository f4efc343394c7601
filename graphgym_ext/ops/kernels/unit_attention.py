"""Attention among a graph's few units, with one program for each graph and head."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import tile


@triton.jit
def _attend(
    qkv, out, grad_qkv, units, width, size, scale,
    BACK: tl.constexpr, K: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """``out`` is written or, going back, holds its own gradient."""
    unit, feature = tl.arange(0, K), tl.arange(0, D)[None, :]
    row, column = (
        tl.program_id(0).to(tl.int64) * units + unit[:, None],
        tl.program_id(1) * size + feature,
    )
    place, inside = row * 3 * width + column, (unit[:, None] < units) & (feature < size)
    query, key = tl.load(qkv + place, inside, 0.0), tl.load(qkv + place + width, inside, 0.0)
    value = tl.load(qkv + place + 2 * width, inside, 0.0)
    scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
    scores = tl.where(unit[None, :] < units, scores, -float("inf"))
    weight = tl.exp(scores - tl.max(scores, 1)[:, None])
    weight /= tl.sum(weight, 1)[:, None]
    out += row * width + column
    if BACK:
        grad = tl.load(out, inside, 0.0)
        of_weight = tl.dot(grad, tl.trans(value), input_precision="ieee")
        of_scores = scale * weight * (of_weight - tl.sum(weight * of_weight, 1)[:, None])
        grad_qkv += place
        tl.store(grad_qkv, tl.dot(of_scores, key, input_precision="ieee"), inside)
        tl.store(
            grad_qkv + width, tl.dot(tl.trans(of_scores), query, input_precision="ieee"), inside
        )
        tl.store(
            grad_qkv + 2 * width, tl.dot(tl.trans(weight), grad, input_precision="ieee"), inside
        )
    else:
        tl.store(out, tl.dot(weight, value, input_precision="ieee"), inside)


def _launch(qkv: Tensor, out: Tensor, grad_qkv: Tensor | None, heads: int) -> None:
    runs, graphs, units, width = out.shape
    size = width // heads
    _attend[runs * graphs, heads](
        *(qkv.contiguous(), out, grad_qkv, units, width, size, size**-0.5),
        *(grad_qkv is not None, tile(units), tile(size)),
    )


def forward(qkv: Tensor, heads: float) -> list[Tensor]:
    out = qkv.new_empty(*qkv.shape[:3], qkv.size(3) // 3)
    _launch(qkv, out, None, int(heads))
    return [out]


def backward(qkv: Tensor, out: Tensor, grad: Tensor, heads: float) -> list[Tensor]:
    grad_qkv = qkv.new_empty(qkv.shape)
    _launch(qkv, grad.contiguous(), grad_qkv, int(heads))
    return [grad_qkv]
