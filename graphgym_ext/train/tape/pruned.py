"""Running a step's calls on the rows that pruning has kept, so that they can be recorded anew."""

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
            memory.converted.pop(buffer, None)
    return memory.take(result, None)


class _Memory:
    def __init__(self, kept: dict[Buffer, Rows]) -> None:
        self.kept = kept
        self.values: dict[Buffer, Tensor] = {}
        self.converted: dict[Buffer, dict[bytes, Tensor]] = {}

    def take(self, operand: Operand, slices: Slices | None) -> Tensor:
        """Returns an operand, or these slices of it. Rows that were not kept are zero."""
        if isinstance(operand, Tensor):
            return _sliced(operand, slices)
        kept, value = self.kept.get(operand.buffer), self.values[operand.buffer]
        if not kept:
            return _sliced(value if operand.is_sparse else operand.of(value), slices)
        rows = slices and Rows.along(operand, *slices)
        if rows and rows.is_like(kept):
            return rows.shrink(operand).of(self._with_rows(operand.buffer, rows.mask))
        return _sliced(operand.of(self._with_rows(operand.buffer, np.ones_like(kept.mask))), slices)

    def held(self, operand: Operand, dim: int, needed: Mask) -> Mask | None:
        """Returns rows that include the needed ones, and are at hand if any are. None is all."""
        kept = self.kept.get(operand.buffer) if isinstance(operand, View) else None
        if not kept:
            return None
        alike = kept.axis(operand) == dim and len(kept.mask) == len(needed)  # type: ignore[arg-type]
        return kept.mask if alike and not (needed > kept.mask).any() else needed

    def _with_rows(self, buffer: Buffer, mask: Mask) -> Tensor:
        kept, value = self.kept[buffer], self.values[buffer]
        if np.array_equal(mask, kept.mask):
            return value
        known = self.converted.setdefault(buffer, {})
        if (key := mask.tobytes()) not in known:
            count, width = int(kept.mask.sum()), kept.span // len(mask)
            shape = (buffer.numel // kept.span, count, width)
            value = value.as_strided(shape, (count * width, width, 1), 0)
            if (kept.mask > mask).any():
                value = value.index_select(1, _numbers(mask[kept.mask]))
            if (mask > kept.mask).any():
                wider = value.new_zeros(len(value), int(mask.sum()), width)
                place = _numbers(kept.mask[mask])[None, :, None].expand_as(value)
                value = wider.scatter_add(1, place, value)
            known[key] = value
        return known[key]


def _renumbered(call: Call, pruning: Pruning, memory: _Memory) -> list[Tensor]:
    """Returns the operands of a lookup, with an index into the rows that are held."""
    lookup, plan, out = pruning.lookups[call], pruning.plans[call], call.only_result
    assert out and plan.entries is not None
    dim, kept = lookup.dim, memory.kept.get(out.buffer)
    shape = list((kept.shrink(out) if kept else out).shape)
    source, target = lookup.source[plan.entries], lookup.target[plan.entries]
    if kept:
        target = kept.mask.cumsum()[target] - 1

    def spread(index: np.ndarray) -> Tensor:
        line = torch.from_numpy(index).view([-1 if d == dim else 1 for d in range(len(shape))])
        return line.expand([-1 if d == dim else size for d, size in enumerate(shape)])

    if call.name == "scatter_add":
        added = memory.take(call.operands[2], (dim, plan.entries))
        return [added.new_zeros(shape), spread(target), added]
    held = memory.held(call.operands[0], *plan.taken[0])
    rows = memory.take(call.operands[0], None if held is None else (dim, held))
    source = source if held is None else held.cumsum()[source] - 1
    if call.name in ("gather", "index_select"):
        return [rows, spread(source) if call.name == "gather" else torch.from_numpy(source)]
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
