"""Reductions over groups of rows."""

import torch
from torch import Tensor

from graphgym_ext.ops import private


def segment_sum(x: Tensor, index: Tensor, size: int) -> Tensor:
    """Adds each row of ``[N, ...]`` features to row ``index[i]`` of a ``[size, ...]`` result."""
    out = x.new_zeros(size, *x.shape[1:])
    if torch.compiler.is_compiling() or not private.is_vmapped(index):
        return out.index_add(0, index, x)
    # With an index for each run, vmap would call index_add once a run.
    return out.scatter_add(0, _like(index, x), x)


def segment_extreme(x: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    """Takes the ``amax`` or ``amin`` of each group of rows. An empty group gives zeros."""
    out = x.new_zeros(size, *x.shape[1:])
    return out.scatter_reduce(0, _like(index, x), x, reduce, include_self=False)


def _like(index: Tensor, x: Tensor) -> Tensor:
    return index.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
