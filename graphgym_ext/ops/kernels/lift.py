"""Giving each node its shares of its graph's units, with one program for each graph."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run, tile


@triton.jit
def _lift(
    s, z, ptr, ptr_step, out, grad_s, grad_z, nodes, width, units,
    BACK: tl.constexpr, NODES: tl.constexpr, K: tl.constexpr, F: tl.constexpr,
):  # fmt: skip
    """``out`` is written or, going back, holds its own gradient."""
    run = tl.program_id(1).to(tl.int64)
    graph, ptr = (
        run * tl.num_programs(0) + tl.program_id(0),
        ptr + run * ptr_step + tl.program_id(0),
    )
    first, last = run * nodes + tl.load(ptr), run * nodes + tl.load(ptr + 1)
    unit, feature = tl.arange(0, K), tl.arange(0, F)[None, :]
    cell = (graph * units + unit[:, None]) * width + feature
    in_unit = (unit[:, None] < units) & (feature < width)
    values, total = tl.load(z + cell, in_unit, 0.0), tl.zeros([K, F], tl.float32)
    while first < last:
        node = (first + tl.arange(0, NODES))[:, None]
        share, real_share = node * units + unit[None, :], (node < last) & (unit[None, :] < units)
        place, real = node * width + feature, (node < last) & (feature < width)
        shares = tl.load(s + share, real_share, 0.0)
        if BACK:
            grad = tl.load(out + place, real, 0.0)
            tl.store(
                grad_s + share, tl.dot(grad, tl.trans(values), input_precision="ieee"), real_share
            )
            total += tl.dot(tl.trans(shares), grad, input_precision="ieee")
        else:
            tl.store(out + place, tl.dot(shares, values, input_precision="ieee"), real)
        first += NODES
    if BACK:
        tl.store(grad_z + cell, total, in_unit)


def _launch(s: Tensor, z: Tensor, ptr: Tensor, out: Tensor, *grads: Tensor) -> None:
    runs, graphs, units, width = z.shape
    _lift[graphs, runs](
        *(s.contiguous(), z.contiguous(), *by_run(ptr), out, *(grads or (None, None))),
        *(s.size(1), width, units, bool(grads), 32, tile(units), tile(width)),
    )


def forward(s: Tensor, z: Tensor, ptr: Tensor) -> list[Tensor]:
    out = z.new_empty(*s.shape[:2], z.size(3))
    _launch(s, z, ptr, out)
    return [out]


def backward(s: Tensor, z: Tensor, ptr: Tensor, out: Tensor, grad: Tensor) -> list[Tensor]:
    grads = [s.new_empty(s.shape), z.new_empty(z.shape)]
    _launch(s, z, ptr, grad.contiguous(), *grads)
    return grads
