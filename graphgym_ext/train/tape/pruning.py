"""Computing only the rows that matter, when a loss or a metric reads few of a graph's nodes.

A row matters if it is read, which is traced back from the labels through each sparse product, and
if it can be other than zero, which is traced forward from the loss through the gradients. No model
is known here, so this serves any that is made of the same operators.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from graphgym_ext.train.tape.calls import Buffer, Call, Operand, View, is_sparse_product
from graphgym_ext.train.tape.constants import Constants
from graphgym_ext.train.tape.rows import Mask, Rows, lanes, summed, terms

# Fewer rows, or a larger share of them, do not repay picking them out.
LEAST_ROWS, MOST_SHARE = 1000, 0.85

Slices = tuple[int, Mask]  # An axis of an operand, and its rows.


@dataclass
class Plan:
    """The rows that a call takes of its operands, by number, and those of any index."""

    taken: dict[int, Slices] = field(default_factory=dict)
    entries: Mask | None = None


@dataclass(frozen=True)
class Lookup:
    """A call that adds row ``source[i]`` of one operand to row ``target[i]`` of its result."""

    operand: int
    dim: int
    source: np.ndarray
    target: np.ndarray


class Pruning:
    """The rows of each buffer that are ``kept``, and the ``plans`` of the calls that fill them."""

    def __init__(self, calls: list[Call], result: Operand, constants: Constants) -> None:
        self.constants = constants
        self.lookups = {call: found for call in calls if (found := self._lookup(call))}
        self.support: dict[Buffer, Rows] = {}  # All other rows are zero.
        self.wanted: dict[Buffer, Rows | None] = {}
        self.kept: dict[Buffer, Rows] = {}
        self.plans: dict[Call, Plan] = {}
        if not self.lookups:
            return
        for call in calls:
            if (out := call.only_result) and (rows := _few(self._support(call, out))):
                self.support[out.buffer] = rows
        self._want(result, None)
        for call in reversed(calls):
            plan = self.plans[call] = self._plan(call)
            for at, operand in enumerate(call.operands):
                self._want(operand, plan.taken.get(at))

    def _lookup(self, call: Call) -> Lookup | None:
        out, name, args = call.only_result, call.name, call.args
        if out and is_sparse_product(call) and self._are_constant(*args[1:3]):
            source, start = self._values(args[1]), self._values(args[2])
            count = np.diff(start, append=len(source))
            return Lookup(0, 0, source, np.repeat(np.arange(len(start)), count))
        if name not in ("gather", "index_select", "scatter_add") or not out:
            return None
        whole, dim, index = args[0], args[1] % max(1, len(out.shape)), args[2]
        if not self._are_constant(index) or not index.dim() or whole.shape[dim] < LEAST_ROWS:
            return None
        if name != "index_select":
            others = [d for d in range(index.dim()) if d != dim]
            if any(
                index.size(d) != whole.shape[d] or index.stride(d) * (index.size(d) - 1)
                for d in others
            ):
                return None
        rows = self._values(index, 0 if name == "index_select" else dim)
        if name != "scatter_add":
            return Lookup(0, dim, rows, np.arange(len(rows)))
        starts_empty = self._are_constant(whole) and not self.constants.read(whole).any()
        fits = starts_empty and args[3].shape == index.shape
        return Lookup(2, dim, np.arange(len(rows)), rows) if fits else None

    def _are_constant(self, *operands: Operand) -> bool:
        return all(operand in self.constants for operand in operands)

    def _values(self, index: Tensor, dim: int = 0) -> np.ndarray:
        return self.constants.read(index).numpy()[
            tuple(0 if d != dim else ... for d in range(index.dim()))
        ]

    def _non_zero(self, operand: Operand, dim: int) -> Mask | None:
        rows = self.support.get(operand.buffer) if isinstance(operand, View) else None
        return rows.mask if rows and rows.axis(operand) == dim else None  # type: ignore[arg-type]

    def _live_entries(self, call: Call) -> Mask:
        lookup = self.lookups[call]
        operand = call.operands[lookup.operand]
        mask = self._non_zero(operand, lookup.dim)
        if mask is None:
            return np.ones(len(lookup.source), bool)
        return mask.repeat(operand.shape[lookup.dim] // len(mask))[lookup.source]

    def _support(self, call: Call, out: View) -> Rows | None:
        if lookup := self.lookups.get(call):
            reached = _marked(lookup.target[self._live_entries(call)], out.shape[lookup.dim])
            return Rows.along(out, lookup.dim, reached)
        if not any(getattr(operand, "buffer", None) in self.support for operand in call.operands):
            return None
        for dim in range(len(out.shape)):
            axes = lanes(call, dim) or {}
            masks = {at: self._non_zero(call.operands[at], axis) for at, axis in axes.items()}
            found = [[m for at in term if (m := masks.get(at)) is not None] for term in terms(call)]
            if found and all(found) and len({len(m) for term in found for m in term}) == 1:
                return Rows.along(out, dim, np.any([np.all(term, 0) for term in found], 0))
        return None

    def _want(self, operand: Operand, slices: Slices | None) -> None:
        if isinstance(operand, View):
            rows = slices and Rows.along(operand, *slices)
            before = self.wanted.get(operand.buffer, rows)
            self.wanted[operand.buffer] = None
            if rows and before and rows.is_like(before):
                self.wanted[operand.buffer] = Rows(rows.span, rows.mask | before.mask)

    def _candidates(self, out: View) -> Iterator[Rows]:
        wanted, support = self.wanted.get(out.buffer), self.support.get(out.buffer)
        if wanted and support and wanted.is_like(support):
            wanted = Rows(wanted.span, wanted.mask & support.mask)
        return filter(None, (_few(wanted), support))

    def _plan(self, call: Call) -> Plan:
        if not (out := call.only_result) or call.edits or out.is_sparse:
            return Plan()
        if lookup := self.lookups.get(call):
            entries = self._live_entries(call)
            for rows in self._candidates(out):
                if rows.axis(out) == lookup.dim and len(rows.mask) == out.shape[lookup.dim]:
                    self.kept[out.buffer], entries = rows, entries & rows.mask[lookup.target]
                    break
            if call.name in ("gather", "index_select"):  # Each row of the result needs its entry.
                kept = self.kept.get(out.buffer)
                entries = kept.mask if kept else np.ones_like(entries)
            size = call.operands[lookup.operand].shape[lookup.dim]
            taken = {lookup.operand: (lookup.dim, _marked(lookup.source[entries], size))}
            return Plan(taken | {3: (0, entries)}, entries)
        for rows in self._candidates(out):
            if (dim := rows.axis(out)) is not None and (axes := lanes(call, dim)) is not None:
                self.kept[out.buffer] = rows
                return Plan({at: (axis, rows.mask) for at, axis in axes.items()})
        for axes in summed(call):
            for at, axis in axes.items():
                if (mask := self._non_zero(call.operands[at], axis)) is not None:
                    return Plan({at: (axis, mask) for at, axis in axes.items()})
        return Plan()


def _few(rows: Rows | None) -> Rows | None:
    worth = rows and len(rows.mask) >= LEAST_ROWS and 0 < rows.mask.mean() <= MOST_SHARE
    return rows if worth else None


def _marked(rows: np.ndarray, size: int) -> Mask:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask
