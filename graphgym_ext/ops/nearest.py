"""Each row's largest dot products on a CPU, with every pair multiplied once and not twice."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor


def nearest(unit: Tensor, k: int, block: int) -> Tensor:
    """Returns the ``k`` other rows nearest to each of ``[N, F]`` unit rows. Any of equals may win.

    A row starts with the best of its own block. From then on only scores above its k-th best are
    looked at, and those are few if the rows are in no special order.
    """
    n = len(unit)
    cuts = np.linspace(0, n, max(1, n // max(block, k + 1)) + 1).astype(int)
    blocks = [slice(*pair) for pair in pairwise(cuts.tolist())]
    scores, others = np.empty((n, k), np.float32), np.empty((n, k), np.int64)
    for rows in blocks:
        best = (unit[rows] @ unit[rows].T).fill_diagonal_(-torch.inf).topk(k)
        scores[rows], others[rows] = best.values.numpy(), best.indices.numpy() + rows.start
    found: list[tuple[np.ndarray, ...]] = []
    room = unit.new_empty(int(np.diff(cuts).max()) ** 2)
    for distance in range(1, len(blocks)):
        bar = scores[:, -1].copy()
        for rows, columns in zip(blocks, blocks[distance:], strict=False):
            left, right = unit[rows], unit[columns].T
            out = room[: len(left) * right.size(1)].view(len(left), -1)
            tile = torch.mm(left, right, out=out).numpy()
            for turn, least in ((1, bar[rows, None]), (-1, bar[columns])):
                hits = np.flatnonzero(tile > least)
                row, column = np.divmod(hits, tile.shape[1])
                found.append((tile.take(hits), *(row + rows.start, column + columns.start)[::turn]))
        if distance == len(blocks) - 1 or sum(len(part[0]) for part in found) > 2 * scores.size:
            found.append((scores.ravel(), np.arange(n).repeat(k), others.ravel()))
            scores, others = _best_of(k, *map(np.concatenate, zip(*found, strict=True)))
            found = []
    return torch.from_numpy(others)


def _best_of(
    k: int, score: np.ndarray, node: np.ndarray, other: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    bits = score.view(np.int32)  # With the negatives' flipped, whole numbers sort as the scores do.
    order = ((node << 32) - (bits ^ (bits >> 31 & 0x7FFFFFFF))).argsort()
    counts = np.bincount(node)
    best = order[(counts.cumsum() - counts)[:, None] + np.arange(k)]
    return score[best], other[best]
