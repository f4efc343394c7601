"""The sparse product. On the transposed matrix it is also the backward pass.

``embedding_bag`` walks a row one entry at a time, so a hub or a common word keeps a whole launch
waiting. This kernel takes a row's entries a block at a time. Runs that share a matrix lie side by
side in one tile, so that it is read once.
"""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run

_TILE = 2048


@triton.jit
def _product(
    start, start_step, col, col_step, value, value_step, x, x_run, x_row, x_col, out, out_run,
    rows, entries, width, together, ADD: tl.constexpr, ENTRIES: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row, matrix = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64)
    lane = tl.program_id(1) * LANES + tl.arange(0, LANES)
    inside = lane < together * width
    run, feature = matrix + lane // width, (lane % width).to(tl.int64)
    start, col, value = (
        start + matrix * start_step,
        col + matrix * col_step,
        value + matrix * value_step,
    )
    first = tl.load(start + row)
    last = tl.load(start + row + 1, mask=row + 1 < rows, other=entries)
    total = tl.zeros([ENTRIES, LANES], dtype=tl.float32)
    while first < last:
        entry = first + tl.arange(0, ENTRIES)
        real = entry < last
        source = tl.load(col + entry, mask=real, other=0)
        weight = tl.load(value + entry, mask=real, other=0.0)
        place = source[:, None] * x_row + (run * x_run + feature * x_col)[None, :]
        total += weight[:, None] * tl.load(x + place, real[:, None] & inside[None, :], other=0.0)
        first += ENTRIES
    result, target = tl.sum(total, 0), out + run * out_run + row * width + feature
    if ADD:
        result += tl.load(target, mask=inside, other=0.0)
    tl.store(target, result, mask=inside)


def multiply(compressed: tuple[Tensor, ...], x: Tensor, out: Tensor, add: bool) -> None:
    """Writes, or adds, each run's product into ``out``, whose runs must each be contiguous."""
    matrix = [part for tensor in compressed for part in by_run(tensor)]
    (runs, rows, width), entries = out.shape, compressed[1].size(1)
    together = 1 if any(matrix[1::2]) else runs
    lanes = min(triton.next_power_of_2(together * width), 128)
    # A block of entries is about as long as an average row, so few lanes idle.
    block = min(triton.next_power_of_2(entries // rows + 2), _TILE // lanes)
    _product[rows, triton.cdiv(together * width, lanes), runs // together](
        *(*matrix, x, *x.stride(), out, out.stride(0), rows, entries, width, together),
        ADD=add,
        ENTRIES=block,
        LANES=lanes,
        num_warps=1 if block * lanes <= 512 else 4,
    )


def forward(x: Tensor, *matrices: Tensor) -> list[Tensor]:
    out = x.new_empty(len(x), matrices[0].size(1), x.size(2))
    multiply(matrices[:3], x, out, add=False)
    return [out]


def backward(x: Tensor, *rest: Tensor) -> list[Tensor]:
    return forward(rest[-1], *rest[3:6])
