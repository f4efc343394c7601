"""Seeded dropout in one pass. It is its own backward pass."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run

_BLOCK = 1024


@triton.jit
def factor(table, key, threshold, scale, run, place, inside):
    """Returns 0 for a dropped element, and the scale for a kept one."""
    draw = (tl.load(table + place, inside, 0) * tl.load(key + run)).to(tl.float32)
    return tl.where(draw > tl.load(threshold + run), tl.load(scale + run), 0.0)


@triton.jit
def _drop(x, x_step, table, key, threshold, scale, out, count, BLOCK: tl.constexpr):
    run = tl.program_id(1).to(tl.int64)
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = place < count
    value = tl.load(x + run * x_step + place, inside, 0.0)
    value *= factor(table, key, threshold, scale, run, place, inside)
    tl.store(out + run * count + place, value, inside)


def forward(x: Tensor, table: Tensor, *of_run: Tensor) -> list[Tensor]:
    out, count = x.new_empty(x.shape), x[0].numel()
    _drop[triton.cdiv(count, _BLOCK), len(x)](
        *by_run(x), table[0], *(t.contiguous() for t in of_run), out, count, BLOCK=_BLOCK
    )
    return [out]


def backward(x: Tensor, *rest: Tensor) -> list[Tensor]:
    return forward(rest[-1], *rest[:4])
