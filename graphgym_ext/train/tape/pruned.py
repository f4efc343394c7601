"""Running a step's calls on the rows that pruning has kept, so that they can be recorded anew."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.train.tape.calls import Buffer, Call, Operand, View, evaluate, last_uses
from graphgym_ext.train.tape.pruning import Pruning, Slices
from graphgym_ext.train.tape.rows import Mask, Rows


@torch.no_grad()
def run_pruned(calls: list[Call], result: Operand, pruning: Pruning) -> Tensor:
    memory, ends = _Memory(pruning.kept), last_uses(calls, result)
    for call in calls:
        results, taken = call.results, pruning.plans[call].taken
        if (out := call.only_result) and out.buffer in memory.kept:
            results = [memory.kept[out.buffer].shrink(out), *results[1:]]
        if pruning.plans[call].entries is None:
            operands = [memory.take(view, taken.get(at)) for at, view in enumerate(call.operands)]
        else:
            operands = _renumbered(call, pruning, memory)
        memory.values |= evaluate(call, operands, results)
        for buffer in ends[call]:
            memory.values.pop(buffer)
    return memory.take(result, None)


class _Memory:
    def __init__(self, kept: dict[Buffer, Rows]) -> None:
        self.kept = kept
        self.values: dict[Buffer, Tensor] = {}

    def take(self, operand: Operand, slices: Slices | None) -> Tensor:
        """Returns an operand, or these slices of it. Rows that were not kept are zero."""
        if isinstance(operand, Tensor):
            return _sliced(operand, slices)
        kept, value = self.kept.get(operand.buffer), self.values[operand.buffer]
        if not kept:
            return _sliced(value if operand.is_sparse else operand.of(value), slices)
        dim = kept.axis(operand)
        if dim is None:  # It reads across rows, so the whole buffer is made.
            size = operand.buffer.numel
            whole = View(operand.buffer, (size // kept.span, kept.span), (kept.span, 1))
            return _sliced(operand.of(self.take(whole, None).contiguous()), slices)
        value = kept.shrink(operand).of(value)
        if slices and slices[0] == dim and len(slices[1]) == len(kept.mask):
            return _with_rows(value, dim, kept.mask, slices[1])
        return _sliced(_with_rows(value, dim, kept.mask, np.ones_like(kept.mask)), slices)

    def held(self, operand: Operand, dim: int, needed: Mask) -> Mask | None:
        """Returns rows that include the needed ones, and are at hand if any are. None is all."""
        kept = self.kept.get(operand.buffer) if isinstance(operand, View) else None
        if not kept:
            return None
        alike = kept.axis(operand) == dim and len(kept.mask) == len(needed)  # type: ignore[arg-type]
        return kept.mask if alike and not (needed > kept.mask).any() else needed


def _with_rows(value: Tensor, dim: int, held: Mask, wanted: Mask) -> Tensor:
    rows = value.unflatten(dim, (int(held.sum()), -1))
    if (held > wanted).any():
        rows = rows.index_select(dim, _numbers(wanted[held]))
    if (wanted > held).any():
        wider = rows.new_zeros(*rows.shape[:dim], int(wanted.sum()), *rows.shape[dim + 1 :])
        rows = wider.scatter_add(dim, _spread(np.flatnonzero(held[wanted]), dim, rows.shape), rows)
    return rows.flatten(dim, dim + 1)


def _spread(index: np.ndarray, dim: int, shape: Sequence[int]) -> Tensor:
    line = torch.from_numpy(index).view([-1 if d == dim else 1 for d in range(len(shape))])
    return line.expand([-1 if d == dim else size for d, size in enumerate(shape)])


def _renumbered(call: Call, pruning: Pruning, memory: _Memory) -> list[Tensor]:
    """Returns the operands of a lookup, with an index into the rows that are held."""
    lookup, plan, out = pruning.lookups[call], pruning.plans[call], call.only_result
    assert out and plan.entries is not None
    dim, kept = lookup.dim, memory.kept.get(out.buffer)
    shape = list((kept.shrink(out) if kept else out).shape)
    source, target = lookup.source[plan.entries], lookup.target[plan.entries]
    if kept:
        target = kept.mask.cumsum()[target] - 1

    if call.name == "scatter_add":
        added = memory.take(call.operands[2], (dim, plan.entries))
        return [added.new_zeros(shape), _spread(target, dim, shape), added]
    held = memory.held(call.operands[0], *plan.taken[0])
    rows = memory.take(call.operands[0], None if held is None else (dim, held))
    source = source if held is None else held.cumsum()[source] - 1
    if call.name in ("gather", "index_select"):
        gathers = call.name == "gather"
        return [rows, _spread(source, dim, shape) if gathers else torch.from_numpy(source)]
    start = torch.from_numpy(target.searchsorted(np.arange(shape[0])))
    weights = memory.take(call.operands[3], (0, plan.entries))
    return [rows, torch.from_numpy(source).long(), start, weights]


def _sliced(tensor: Tensor, slices: Slices | None) -> Tensor:
    if slices is None or slices[1].all():
        return tensor
    dim, mask = slices
    rows = tensor.unflatten(dim, (len(mask), -1)).index_select(dim, _numbers(mask))
    return rows.flatten(dim, dim + 1)


def _numbers(mask: Mask) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask))
