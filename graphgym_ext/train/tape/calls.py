"""A step as a list of operator calls on buffers. A view is no call, only a way to read a buffer."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.ops import private


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that one call fills. It is ``edited`` if a later call writes into it."""

    numel: int
    dtype: torch.dtype
    edited: bool = False


@dataclass(frozen=True, slots=True)
class View:
    """A tensor in a buffer. A sparse one has no ``strides``."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def is_sparse(self) -> bool:
        return len(self.strides) != len(self.shape)

    def of(self, memory: Tensor) -> Tensor:
        return memory.as_strided(self.shape, self.strides, self.offset)


Operand = View | Tensor  # A tensor is from outside the step, and is read and written in place.
_OPERANDS = (View, Tensor)


@dataclass(eq=False, slots=True)
class Call:
    """``results`` has ``None`` for what is empty or not new. ``edits`` are changed in place."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Operand]
    results: list[View | None]
    edits: list[Operand]

    @property
    def name(self) -> str:
        return self.func.overloadpacket.__name__

    @property
    def only_result(self) -> View | None:
        first, *others = self.results or [None]
        return None if any(others) else first

    @property
    def returns_many(self) -> bool:
        returns = private.operator_parts(self.func)[1].returns
        return len(returns) > 1 or isinstance(returns[0].type, torch.ListType)

    @property
    def is_sparse(self) -> bool:
        return any(
            value.is_sparse if isinstance(value, View) else value.layout != torch.strided
            for value in (*self.operands, *self.results)
            if value is not None
        )

    @property
    def is_pure(self) -> bool:
        """Whether all that it does is to make dense results that stay as they are."""
        return not self.edits and not any(v.buffer.edited or v.is_sparse for v in self.results if v)

    def with_operands(self, operands: list[Operand]) -> "Call":
        if all(new is old for new, old in zip(operands, self.operands, strict=True)):
            return self
        return Call(self.func, *self.arguments(operands), operands, self.results, self.edits)

    def arguments(self, operands: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the arguments with these in place of its operands."""
        given = iter(operands)
        return substitute(self.args, self.kwargs, lambda _: next(given))


def is_sparse_product(call: Call) -> bool:
    """Tells whether it is a weighted sum of embeddings: features, columns, starts and values."""
    bag = call.name.startswith("_embedding_bag") and call.name.endswith(("bag", "only"))
    return bag and len(call.operands) == 4 and not any(call.args[3:6] + call.args[7:])


def substitute(
    args: tuple[Any, ...], kwargs: dict[str, Any], change: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def visit(value: Any) -> Any:
        if isinstance(value, _OPERANDS):
            return change(value)
        return [visit(item) for item in value] if isinstance(value, list | tuple) else value

    return tuple(map(visit, args)), {key: visit(value) for key, value in kwargs.items()}


def last_uses(calls: list[Call], result: Operand) -> dict[Call, list[Buffer]]:
    """Returns the buffers that each call is the last to use."""
    last: dict[Buffer, Call] = {}
    lasting = [result]
    for call in calls:
        views = [view for view in (*call.operands, *call.results) if isinstance(view, View)]
        last |= {view.buffer: call for view in views}
        if call.is_sparse:  # It may share the memory of its parts.
            lasting += views
    for view in lasting:
        if isinstance(view, View):
            last.pop(view.buffer, None)
    ends = defaultdict(list)
    for buffer, call in last.items():
        ends[call].append(buffer)
    return ends


def evaluate(
    call: Call, operands: Iterable[Tensor], results: Iterable[View | None]
) -> dict[Buffer, Tensor]:
    """Makes the call, and returns each result laid out as ``results`` says."""
    args, kwargs = call.arguments(operands)
    out = call.func(*args, **kwargs)
    found = zip(results, [out] if isinstance(out, Tensor) else out or (), strict=False)
    return {view.buffer: _laid_out(value, view) for view, value in found if view}


def _laid_out(value: Tensor, view: View) -> Tensor:
    if (value.shape, value.stride(), value.dtype) == (view.shape, view.strides, view.dtype):
        return value
    return torch.empty_strided(view.shape, view.strides, dtype=view.dtype).copy_(value)
