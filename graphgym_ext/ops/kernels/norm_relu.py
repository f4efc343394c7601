"""Batch norm over real rows, seeded dropout and a ReLU. One launch sums, and a second applies."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run
from graphgym_ext.ops.kernels.dropout import factor

_ROWS, _COLUMNS, _PARTS = 64, 32, 32


@triton.jit
def _tile(mask, mask_step, first, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Returns a tile's offsets within its run, which of them exist, and which rows are real."""
    row = first + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    real = tl.load(mask + tl.program_id(2).to(tl.int64) * mask_step + row, row < rows, 0.0) > 0
    inside = (row < rows)[:, None] & (column < width)[None, :]
    return row[:, None] * width + column[None, :], inside, real[:, None] & inside


@triton.jit
def _sums(
    x, mask, mask_step, out, grad, stats, sums, rows, width,
    BACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    """Writes three sums over every ``PARTS``-th block of rows. The third counts the real ones."""
    run, part = tl.program_id(2).to(tl.int64), tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    base = run * rows * width
    # Sums around the first row lose no digits to a large mean.
    centre = tl.load((stats + run * 2 * width if BACK else x + base) + column, column < width, 0.0)
    one = tl.zeros([ROWS, COLUMNS], tl.float32)
    two, three, first = one, one, part * ROWS
    while first < rows:
        place, _, real = _tile(mask, mask_step, first, rows, width, ROWS, COLUMNS)
        value = tl.where(real, tl.load(x + base + place, real, 0.0) - centre[None, :], 0.0)
        term = value
        if BACK:
            term = tl.load(grad + base + place, real, 0.0)
            term = tl.where(tl.load(out + base + place, real, 0.0) > 0, term, 0.0)
        one, two, three = one + term, two + term * value, three + real.to(tl.float32)
        first += PARTS * ROWS
    sums += (run * PARTS + part) * 3 * width + column
    tl.store(sums, tl.sum(one, 0), column < width)
    tl.store(sums + width, tl.sum(two, 0), column < width)
    tl.store(sums + 2 * width, tl.sum(three, 0), column < width)


@triton.jit
def _totals(sums, run, column, width, PARTS: tl.constexpr):
    sums += (run * PARTS + tl.arange(0, PARTS))[:, None] * 3 * width + column[None, :]
    inside = (column < width)[None, :]
    one, two = tl.load(sums, inside, 0.0), tl.load(sums + width, inside, 0.0)
    return tl.sum(one, 0), tl.sum(two, 0), tl.sum(tl.load(sums + 2 * width, inside, 1.0), 0)


@triton.jit
def _apply(
    x, weight, weight_step, bias, bias_step, mask, mask_step, means, variances,
    table, key, threshold, scale, sums, out, stats, rows, width, eps, momentum,
    DROP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(2).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    base, used = run * rows * width, column < width
    one, two, count = _totals(sums, run, column, width, PARTS)
    mean = tl.load(x + base + column, used, 0.0) + one / count
    variance = tl.maximum(two / count - one * one / (count * count), 0.0, tl.PropagateNan.ALL)
    inverse = 1 / tl.sqrt(variance + eps)
    if tl.program_id(0) == 0:
        tl.store(stats + run * 2 * width + column, mean, used)
        tl.store(stats + (run * 2 + 1) * width + column, inverse, used)
        at = run * width + column
        old_mean, old_variance = tl.load(means + at, used, 0.0), tl.load(variances + at, used, 0.0)
        tl.store(means + at, old_mean + momentum * (mean - old_mean), used)
        unbiased = variance * count / (count - 1)
        tl.store(variances + at, old_variance + momentum * (unbiased - old_variance), used)
    first = tl.program_id(0).to(tl.int64) * ROWS
    place, inside, real = _tile(mask, mask_step, first, rows, width, ROWS, COLUMNS)
    value = tl.where(real, tl.load(x + base + place, real, 0.0) - mean[None, :], 0.0)
    value *= (inverse * tl.load(weight + run * weight_step + column, used, 0.0))[None, :]
    value += tl.load(bias + run * bias_step + column, used, 0.0)[None, :]
    if DROP:
        value *= factor(table, key, threshold, scale, run, place, inside)
    tl.store(out + base + place, tl.maximum(value, 0.0, tl.PropagateNan.ALL), inside)


@triton.jit
def _apply_back(
    x, weight, weight_step, mask, mask_step, scale, sums, out, stats, grad, grad_x, grad_affine,
    rows, width, DROP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(2).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    base, used, at = run * rows * width, column < width, run * 2 * width + column
    one, two, count = _totals(sums, run, column, width, PARTS)
    mean, inverse = tl.load(stats + at, used, 0.0), tl.load(stats + at + width, used, 0.0)
    kept = tl.load(scale + run) if DROP else 1.0
    if tl.program_id(0) == 0:
        tl.store(grad_affine + at, kept * two * inverse, used)
        tl.store(grad_affine + at + width, kept * one, used)
    first = tl.program_id(0).to(tl.int64) * ROWS
    place, inside, real = _tile(mask, mask_step, first, rows, width, ROWS, COLUMNS)
    term = tl.load(grad + base + place, real, 0.0)
    term = tl.where(tl.load(out + base + place, real, 0.0) > 0, term, 0.0)
    value = tl.load(x + base + place, real, 0.0) - mean[None, :]
    term -= (one / count)[None, :] + value * (two * inverse * inverse / count)[None, :]
    term *= (kept * inverse * tl.load(weight + run * weight_step + column, used, 0.0))[None, :]
    tl.store(grad_x + base + place, tl.where(real, term, 0.0), inside)


_SIZES = {"ROWS": _ROWS, "COLUMNS": _COLUMNS, "PARTS": _PARTS}


def _sum(x: Tensor, mask: Tensor, *of_backward: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Returns the sums, and the grid of the launch that applies them."""
    runs, rows, width = x.shape
    sums, blocks = x.new_empty(runs, _PARTS, 3, width), triton.cdiv(width, _COLUMNS)
    _sums[_PARTS, blocks, runs](
        x,
        *by_run(mask),
        *(of_backward or [None] * 3),
        sums,
        rows,
        width,
        bool(of_backward),
        **_SIZES,
    )
    return sums, (triton.cdiv(rows, _ROWS), blocks, runs)


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor,
    means: Tensor,
    variances: Tensor,
    table: Tensor,
    key: Tensor,
    threshold: Tensor,
    scale: Tensor,
    eps: float,
    momentum: float,
    drop: float,
) -> list[Tensor]:
    x = x.contiguous()
    (sums, grid), out, stats = (
        _sum(x, mask),
        x.new_empty(x.shape),
        x.new_empty(len(x), 2, x.size(2)),
    )
    _apply[grid](
        *(x, *by_run(weight), *by_run(bias), *by_run(mask), means, variances),
        *((table[0], key, threshold, scale) if drop else [None] * 4),
        *(sums, out, stats, *x.shape[1:], eps, momentum, bool(drop)),
        **_SIZES,
    )
    return [out, stats]


def backward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, *rest: Tensor) -> list[Tensor]:
    scale, out, stats, grad, _, _, drop = rest[5:]
    x, grad = x.contiguous(), grad.contiguous()
    sums, grid = _sum(x, mask, out, grad, stats)
    grad_x, affine = x.new_empty(x.shape), stats.new_empty(stats.shape)
    _apply_back[grid](
        *(x, *by_run(weight), *by_run(mask), scale if drop else None, sums, out, stats, grad),
        *(grad_x, affine, *x.shape[1:], bool(drop)),
        **_SIZES,
    )
    return [grad_x, *affine.unbind(1)]
