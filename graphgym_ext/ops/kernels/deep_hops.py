"""LEDF's hops on all its graphs at once, and the network that fuses them."""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run, tile
from graphgym_ext.ops.kernels.sparse_product import multiply

_BLOCK = 128


@triton.jit
def _weight(weights, LAYER: tl.constexpr, WIDTHS: tl.constexpr, TILE: tl.constexpr):
    """Returns where a layer's matrix lies. ``WIDTHS`` holds each width in eight bits."""
    for before in tl.static_range(LAYER):
        weights += ((WIDTHS >> 8 * before) & 255) * ((WIDTHS >> 8 * before + 8) & 255)
    row, col = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    inside = (row < ((WIDTHS >> 8 * LAYER + 8) & 255)) & (col < ((WIDTHS >> 8 * LAYER) & 255))
    return weights + row * ((WIDTHS >> 8 * LAYER) & 255) + col, inside


@triton.jit
def _input_of(hops, weights, LAYER: tl.constexpr, WIDTHS: tl.constexpr, TILE: tl.constexpr):
    for layer in tl.static_range(LAYER):
        place, inside = _weight(weights, layer, WIDTHS, TILE)
        hops = tl.maximum(tl.dot(tl.load(place, inside, 0.0), hops, input_precision="ieee"), 0.0)
    return hops


@triton.jit
def _fuse(
    stack, weights, weights_step, out, grad_stack, grad_weights, cells, graphs, count,
    BACK: tl.constexpr, DEPTH: tl.constexpr, WIDTHS: tl.constexpr, TILE: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """``out`` is written or, going back, holds its own gradient."""
    graph, run = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    cell, hop = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, TILE)[:, None]
    place = ((run * (WIDTHS & 255) + hop) * graphs + graph) * cells + cell[None, :]
    real = (hop < (WIDTHS & 255)) & (cell < cells)[None, :]
    hops = tl.load(stack + place, real, 0.0)
    weights += run * weights_step + graph * count
    out += (run * graphs + graph) * cells + cell
    if BACK:
        grad = tl.where(hop == 0, tl.load(out, cell < cells, 0.0)[None, :], 0.0)
        grad_weights += ((run * tl.num_programs(0) + tl.program_id(0)) * graphs + graph) * count
        for back in tl.static_range(DEPTH):
            given = _input_of(hops, weights, DEPTH - 1 - back, WIDTHS, TILE)
            target, inside = _weight(grad_weights, DEPTH - 1 - back, WIDTHS, TILE)
            tl.store(target, tl.dot(grad, tl.trans(given), input_precision="ieee"), inside)
            source, inside = _weight(weights, DEPTH - 1 - back, WIDTHS, TILE)
            grad = tl.dot(tl.trans(tl.load(source, inside, 0.0)), grad, input_precision="ieee")
            if back < DEPTH - 1:
                grad = tl.where(given > 0, grad, 0.0)
        tl.store(grad_stack + place, grad, real)
    else:
        source, inside = _weight(weights, DEPTH - 1, WIDTHS, TILE)
        last = tl.sum(tl.load(source, inside, 0.0), 0)
        fused = tl.sum(last[:, None] * _input_of(hops, weights, DEPTH - 1, WIDTHS, TILE), 0)
        tl.store(out, fused, cell < cells)


def _launch(stack: Tensor, weights: Tensor, out: Tensor, grads: tuple, widths: tuple) -> None:
    (runs, graphs), cells = out.shape[:2], out[0, 0].numel()
    _fuse[triton.cdiv(cells, _BLOCK), graphs, runs](
        *(stack, *by_run(weights), out, *(grads or (None, None)), cells, graphs, weights.size(2)),
        BACK=bool(grads),
        DEPTH=len(widths) - 1,
        WIDTHS=sum(int(width) << 8 * layer for layer, width in enumerate(widths)),
        TILE=tile(int(max(widths))),
        BLOCK=_BLOCK,
    )


def forward(x: Tensor, weights: Tensor, *rest: Tensor) -> list[Tensor]:
    (runs, nodes, channels), graphs, widths = x.shape, weights.size(1), rest[6:]
    stack = x.new_empty(runs, int(widths[0]), graphs * nodes, channels)
    stack[:, 0].unflatten(1, (graphs, nodes)).copy_(x.unsqueeze(1))
    for hop in range(1, stack.size(1)):
        multiply(rest[:3], stack[:, hop - 1], stack[:, hop], add=False)
    out = x.new_empty(runs, graphs, nodes, channels)
    _launch(stack, weights, out, (), widths)
    return [out, stack]


def backward(x: Tensor, weights: Tensor, *rest: Tensor) -> list[Tensor]:
    (_, stack, grad), widths = rest[6:9], rest[9:]
    grads = stack.new_empty(stack.shape)
    parts = x.new_empty(len(x), triton.cdiv(x[0].numel(), _BLOCK), *weights.shape[1:])
    _launch(stack, weights, grad.contiguous(), (grads, parts), widths)
    for hop in reversed(range(1, stack.size(1))):
        multiply(rest[3:6], grads[:, hop], grads[:, hop - 1], add=True)
    return [grads[:, 0].unflatten(1, (weights.size(1), -1)).sum(1), parts.sum(1)]
