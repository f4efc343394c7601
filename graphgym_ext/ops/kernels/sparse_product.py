"""A Triton kernel for the sparse product. On the transposed matrix it is also the backward pass.

``embedding_bag`` walks a row one entry at a time, so a hub or a common word keeps a whole launch
waiting. This kernel takes a row's entries a block at a time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048


@triton.jit
def _kernel(  # type: ignore[no-untyped-def]
    start, col, value, x, out, rows, entries, width, ENTRIES: tl.constexpr, WIDTH: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    feature = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    inside = feature < width
    first = tl.load(start + row)
    last = tl.load(start + row + 1, mask=row + 1 < rows, other=entries)
    total = tl.zeros([ENTRIES, WIDTH], dtype=tl.float32)
    while first < last:
        entry = first + tl.arange(0, ENTRIES)
        real = entry < last
        source = tl.load(col + entry, mask=real, other=0)
        weight = tl.load(value + entry, mask=real, other=0.0)
        place = source[:, None] * width + feature[None, :]
        total += weight[:, None] * tl.load(x + place, real[:, None] & inside[None, :], other=0.0)
        first += ENTRIES
    tl.store(out + row * width + feature, tl.sum(total, 0), mask=inside)


def forward(start: Tensor, col: Tensor, value: Tensor, x: Tensor) -> list[Tensor]:
    """Multiplies compressed rows by contiguous float32 ``[N, F]`` features."""
    rows, width = len(start), x.size(1)
    out = torch.empty(rows, width, dtype=x.dtype, device=x.device)
    block = min(triton.next_power_of_2(width), 128)
    # A block of entries is about as long as an average row, so few lanes idle.
    entries = min(triton.next_power_of_2(len(col) // rows + 2), _TILE // block)
    _kernel[rows, triton.cdiv(width, block)](
        *(tensor.contiguous() for tensor in (start, col, value)),
        *(x, out, rows, len(col), width),
        ENTRIES=entries,
        WIDTH=block,
        num_warps=1 if entries * block <= 512 else 4,
    )
    return [out]
