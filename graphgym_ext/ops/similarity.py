"""Each node's most similar nodes, exactly, without an ``N x N`` matrix.

Shapes: features are ``[N, F]``; a tile ranks ``R`` nodes against all ``N`` nodes of their graph.
"""

import math
from fractions import Fraction
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphgym_ext.ops import private
from graphgym_ext.ops.nearest import nearest

Similarity = Literal["lsc", "cosine"]

_FAN = 16  # Candidates screened together by their best score.
_ROWS = 128  # A tile's height is a multiple of this.
_CHUNK = 4096  # Candidates scored at once on a CPU.
_SPARE = 4  # Candidates that a screening keeps beyond those asked for.
_SMALL = 512  # Graphs up to this size are ranked whole, many at once.
_TILE = {"cpu": 2**22, "cuda": 2**28}  # Scores held at once.


def feature_bits(x: Tensor) -> Tensor:
    """Returns 0/1 features as they are, else where a magnitude exceeds the mean of its row."""
    blocks = x.split(max(1, 2**22 // x.size(1)))
    if all(((block == 0) | (block == 1)).all() for block in blocks):
        return x != 0
    sizes = (block.double().abs() for block in blocks)
    return torch.cat([size * x.size(1) > size.sum(1, keepdim=True) for size in sizes])


def tie_order(num_nodes: int) -> Tensor:
    """Returns a graph's nodes in the fixed cyclic order whose next node wins a tie."""
    # RandomState is the one stream that NumPy promises never to change.
    return torch.from_numpy(np.random.RandomState(0).permutation(num_nodes))


def most_similar(
    x: Tensor,
    k: int,
    gamma: float = 0.1,
    similarity: Similarity = "lsc",
    batch: Tensor | None = None,
    tile: int | None = None,
) -> Tensor:
    """Returns ``[2, E]`` pairs of a node and one of the ``k`` most similar others in its graph.

    Ties go to the nodes that follow it in :func:`tie_order`, so that no node wins them all.
    ``tile`` bounds the number of scores held at once, and does not change the result.
    """
    pairs = [x.new_empty(2, 0, dtype=torch.long)]
    if k < 1 or len(x) < 2:
        return pairs[0]
    x = x if x.size(1) else x.new_zeros(len(x), 1)
    tile = tile or _TILE.get(x.device.type, _TILE["cpu"])
    factors = _lsc(x, gamma) if similarity == "lsc" else _cosine(x)
    if batch is None:
        batch = x.new_zeros(len(x), dtype=torch.long)
    nodes, sizes = batch.argsort(stable=True), batch.bincount()
    starts = sizes.cumsum(0) - sizes
    for size in sizes[sizes > 1].unique().tolist():
        graphs = nodes[starts[sizes == size, None] + tie_order(size).to(x.device)]
        count = min(k, size - 1)
        if size <= _SMALL:
            chunks = graphs.split(max(1, tile // (8 * size * max(size, x.size(1)))))
            best = torch.cat([_rank_whole(factors.take(chunk), count) for chunk in chunks])
        else:
            rank = _rank_screened if _can_screen(factors, count, size) else _rank_tiled
            best = torch.stack([rank(factors.take(g), count, tile) for g in graphs])
        targets = graphs.gather(1, best.flatten(1))
        pairs.append(torch.stack([graphs.flatten().repeat_interleave(count), targets.flatten()]))
    return torch.cat(pairs, dim=1)


class _Factors(NamedTuple):
    """Node i ranks j by ``d = left[i] . right[j]``, or by ``d |d| / squares[j]`` if given.

    The factors have the narrowest type in which whole-number products are still exact.
    """

    left: Tensor
    right: Tensor
    squares: Tensor | None = None

    def take(self, nodes: Tensor) -> "_Factors":
        right = self.right[nodes]
        left = right if self.left is self.right else self.left[nodes]
        return _Factors(left, right, None if self.squares is None else self.squares[nodes])


def _lsc(x: Tensor, gamma: float) -> _Factors:
    # With gamma = p / q, q LSC(i, j) is ((q + 2p) B_i - p) . B_j plus a term that is the same
    # for every j.
    p, q = Fraction(gamma).limit_denominator(10**6).as_integer_ratio()
    largest = max(abs(p), abs(p + q))
    bits = feature_bits(x)
    dtype = _exact_type(largest, largest * x.size(1), x.device)
    values = torch.tensor([p + q, -p], dtype=dtype, device=x.device)
    return _Factors(torch.where(bits, values[0], values[1]), bits.to(dtype))


def _cosine(x: Tensor) -> _Factors:
    squares = torch.cat([block.double().square().sum(1) for block in x.split(4096)])
    squares = squares.where(squares > 0, 1)
    if x.is_floating_point() and not torch.equal(x, x.round()):
        unit = x / squares.sqrt()[:, None]
        return _Factors(unit, unit)
    # The signed square of the cosine needs no root, so on counts equal cosines stay equal.
    largest = int(x.abs().max())
    x = x.to(_exact_type(largest, largest**2 * x.size(1), x.device))
    return _Factors(x, x, squares)


def _exact_type(largest_entry: int, largest_sum: int, device: torch.device) -> torch.dtype:
    if largest_entry > 127 or largest_sum >= 2**24:
        return torch.float64
    # Without these instructions a CPU multiplies bytes in a slow loop.
    quick = device.type == "cuda" or (device.type == "cpu" and private.multiplies_bytes())
    return torch.int8 if quick else torch.float32


def _scores(dots: Tensor, squares: Tensor | None) -> Tensor:
    if squares is None:
        return dots
    dots = dots.double()
    return dots.abs().mul_(dots).div_(squares)


def _lowest(scores: Tensor) -> float:
    return -torch.inf if scores.is_floating_point() else -(2**30)


def _best(scores: Tensor, distance: Tensor, k: int) -> Tensor:
    """Returns the positions of the k highest scores. The smaller distance wins a tie."""
    if scores.dtype == torch.int32:
        return ((scores.long() << 32) - distance).topk(k, sorted=False).indices
    cut = scores.topk(k, sorted=False).values.amin(-1, keepdim=True)
    rank = torch.where(scores == cut, distance, torch.iinfo(torch.int32).max)
    return rank.masked_fill_(scores > cut, -1).topk(k, largest=False, sorted=False).indices


def _rank_whole(factors: _Factors, k: int) -> Tensor:
    left, right, squares = factors
    if left.dtype == torch.int8:
        left, right = left.float(), right.float()
    scores = _scores(left @ right.mT, None if squares is None else squares[:, None])
    scores.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    place = torch.arange(left.size(1), device=left.device, dtype=torch.int32)
    return _best(scores, (place - place[:, None]) % len(place), k)


def _can_screen(factors: _Factors, k: int, size: int) -> bool:
    are_unit = factors.left is factors.right and factors.squares is None
    return are_unit and k + _SPARE < size and torch.get_float32_matmul_precision() == "highest"


def _rank_screened(factors: _Factors, k: int, tile: int) -> Tensor:
    """Ranks unit rows in single precision, and then a few more than the best k in double.

    Where rounding might have hidden a better one, the node is ranked anew in double precision.
    """
    unit, single = factors.left, factors.left.float()
    if single.is_cpu:
        near = nearest(single, k + _SPARE, math.isqrt(tile) // 2)
    else:
        near = _rank_tiled(_Factors(single, single), k + _SPARE, tile)
    step = max(1, tile // 16 // (near.size(1) * unit.size(1)))
    blocks = zip(near.split(step), unit.split(step), strict=True)
    scores = torch.cat([unit[others].mul_(own[:, None]).sum(2) for others, own in blocks])
    place = torch.arange(len(unit), device=unit.device)[:, None]
    chosen = _best(scores, ((near - place) % len(unit)).int(), k)
    best, rounding = near.gather(1, chosen), (unit.size(1) + 2) * 2.0**-24
    unsure = scores.gather(1, chosen).amin(1) <= scores.amin(1) + 2 * rounding
    return (
        best.where(~unsure[:, None], _rank_tiled(factors, k, tile, unsure))
        if unsure.any()
        else best
    )


def _rank_tiled(factors: _Factors, k: int, tile: int, wanted: Tensor | None = None) -> Tensor:
    """Ranks one graph, or its ``wanted`` nodes, a tile at a time, through a pyramid of maxima."""
    left, right, squares = factors
    n, device = len(left), left.device
    depth = 1
    while n > _FAN ** (depth + 2):
        depth += 1
    # Byte products on a GPU need every side to be a multiple of 8, and longer than 16.
    rows = -n % max(_FAN**depth, _ROWS)
    left, right = (pad(side, (0, -side.size(1) % 8, 0, rows)) for side in (left, right))
    whole = left.dtype == torch.int8
    multiply = private.int8_product if whole else torch.mm
    dtype = torch.int32 if whole else left.dtype
    if squares is not None:
        squares, dtype = pad(squares, (0, rows), value=1)[:, None], torch.float64
        tile //= 4

    step = max(1, tile // len(right) // _ROWS) * _ROWS
    # A CPU takes the first maxima while the scores are still in its cache.
    chunk = _CHUNK if device.type == "cpu" else len(right)
    best, pyramid = torch.zeros(len(left), k, dtype=torch.long, device=device), list[Tensor]()
    for start in range(0, n, step):
        if wanted is not None and not wanted[start : start + step].any():
            continue
        block = left[start : start + step].T
        if not pyramid or block.size(1) < step:
            # Candidates run down the columns: maxima over the outer axis vectorise best.
            shapes = ((len(right) // _FAN**level, block.size(1)) for level in range(depth + 1))
            pyramid = [left.new_empty(shape, dtype=dtype) for shape in shapes]
        for first in range(0, len(right), chunk):
            span = slice(first, first + chunk)
            scores = pyramid[0][span]
            if squares is None:
                multiply(right[span], block, out=scores)
            else:
                scores.copy_(_scores(multiply(right[span], block), squares[span]))
            scores[max(0, n - first) :] = _lowest(scores)
            _maxima(scores, pyramid[1][first // _FAN : (first + chunk) // _FAN])
        for lower, upper in pairwise(pyramid[1:]):
            _maxima(lower, upper)
        best[start : start + step] = _descend(pyramid, start, k)
    return best[:n]


def _maxima(scores: Tensor, out: Tensor) -> None:
    torch.amax(scores.unflatten(0, (-1, _FAN)), 1, out=out)


def _descend(pyramid: list[Tensor], start: int, k: int) -> Tensor:
    """At every level, a node's k best lie in its own group or in the k best other groups."""
    top = pyramid[-1]
    local = torch.arange(top.size(1), device=top.device)[:, None]
    groups = torch.arange(len(top), device=top.device).expand(len(local), -1)
    members = torch.arange(_FAN, device=top.device)
    for level, scores in reversed(list(enumerate(pyramid))):
        own = (local + start) // _FAN**level
        peaks = scores.take(groups * len(local) + local).masked_fill_(groups == own, _lowest(top))
        ahead = torch.where(groups > own, groups, groups + len(scores))
        best = groups.gather(1, _best(peaks, ahead, min(k, groups.size(1) - 1)))
        groups = (torch.cat([own, best], dim=1)[:, :, None] * _FAN + members).flatten(1)
    return best
