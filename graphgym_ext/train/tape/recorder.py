"""Writing down the operator calls of a step as it runs."""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.train.guard import Guard, tags
from graphgym_ext.train.spec import UnsafeError
from graphgym_ext.train.tape.calls import Buffer, Call, Operand, View, substitute
from graphgym_ext.train.tape.kernels import WRITE_INTO

aten = torch.ops.aten
# These read only the shape of their tensor. Any number, or else the last argument, is the value.
_FILLS: dict[Any, int | None] = {
    aten.new_zeros: 0,
    aten.zeros_like: 0,
    aten.new_ones: 1,
    aten.ones_like: 1,
}
_FILLS |= dict.fromkeys((aten.new_full, aten.full_like))


def record(step: Callable[[], Tensor], trusted: bool = False) -> tuple[list[Call], Operand]:
    """Runs ``step`` once. Returns the calls that its result or its lasting effects need."""
    with Recorder(trusted) as recorder:
        out = step()
    result = recorder.operand(out)
    needed, calls = {getattr(result, "buffer", None)}, []
    for call in reversed(recorder.calls):
        written = [view for view in (*call.results, *call.edits) if view is not None]
        if any(not isinstance(view, View) or view.buffer in needed for view in written):
            call.results = [
                view if view and view.buffer in needed else None for view in call.results
            ]
            needed.update(view.buffer for view in call.operands if isinstance(view, View))
            calls.append(call)
    return calls[::-1], result


class Recorder(Guard):
    """A call that overwrites a whole buffer is written down as one that fills a new buffer."""

    def __init__(self, trusted: bool) -> None:
        super().__init__(torch.device("cpu"))
        self.trusted = trusted
        self.calls: list[Call] = []
        self.buffers: WeakKeyDictionary[Any, Buffer] = WeakKeyDictionary()
        self.sparse: dict[Tensor, Buffer] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if self.trusted:
            out = func(*args, **kwargs or {})
        else:
            out = super().__torch_dispatch__(func, types, args, kwargs)
        if isinstance(out, int) or "inplace_view" in tags(func):
            return out  # A fact about shapes, or a change of them.
        places, returns_new, pure = _effects(func)
        if args and not places and _shares_memory(out, args[0]):
            return out  # Not every such operator admits to making a view.
        if func.overloadpacket in _FILLS:
            value = _FILLS[func.overloadpacket]
            fill = (out.shape, args[-1] if value is None else value), {"dtype": out.dtype}
            self.calls.append(Call(aten.full.default, *fill, [], [self.fresh(out)], []))
            return out
        operands: list[Operand] = []

        def note(tensor: Tensor) -> Operand:
            operands.append(self.operand(tensor))
            return operands[-1]

        call = Call(func, *substitute(args, kwargs or {}, note), operands, [], [])
        if pure and _is_whole(operands[0]):
            call.func, call.results = pure, [self.fresh(out)]
        else:
            call.edits = _edited(call, places)
            for view in call.edits:
                if isinstance(view, View):
                    view.buffer.edited = True
            if returns_new:
                call.results = list(map(self.fresh, [out] if isinstance(out, Tensor) else out))
        self.calls.append(call)
        return out

    def operand(self, tensor: Tensor) -> Operand:
        if tensor.layout != torch.strided:
            return View(self.sparse[tensor], tensor.shape, ()) if tensor in self.sparse else tensor
        if (buffer := self.buffers.get(tensor.untyped_storage())) is None:
            return tensor
        if buffer.dtype != tensor.dtype:
            raise UnsafeError("the step reads a tensor's bytes as another type")
        return View(buffer, tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    def fresh(self, tensor: Tensor | None) -> View | None:
        if tensor is None or not tensor.numel():
            return None
        if tensor.layout != torch.strided:
            self.sparse[tensor] = Buffer(0, tensor.dtype)
            return View(self.sparse[tensor], tensor.shape, ())
        storage = tensor.untyped_storage()
        buffer = self.buffers[storage] = Buffer(storage.nbytes() // tensor.itemsize, tensor.dtype)
        return View(buffer, tensor.shape, tensor.stride(), int(tensor.storage_offset()))


@functools.cache
def _effects(func: Any) -> tuple[list[tuple[int, str]], bool, Any]:
    """Returns the arguments that it writes, whether it makes tensors, and its form that does."""
    schema = private.operator_parts(func)[1]
    places = [
        (place, argument.name)
        for place, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    returns_new = any(r.alias_info is None or func.is_view for r in schema.returns)
    name, overload = func.__name__.split(".")
    in_place = name.endswith("_") and name[:-1] in WRITE_INTO
    return places, returns_new, in_place and getattr(getattr(aten, name[:-1]), overload, None)


def _edited(call: Call, places: list[tuple[int, str]]) -> list[Operand]:
    values = [call.args[at] if at < len(call.args) else call.kwargs[key] for at, key in places]
    if call.func is aten.native_batch_norm.default and call.args[5]:
        values = list(call.args[3:5])  # Its running statistics, which its schema does not admit.
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [item for items in lists for item in items if item is not None]


def _shares_memory(out: Any, source: Any) -> bool:
    first = out[0] if isinstance(out, list | tuple) and out else out
    dense = all(isinstance(x, Tensor) and x.layout == torch.strided for x in (first, source))
    return dense and first.untyped_storage() is source.untyped_storage()


def _is_whole(view: Operand) -> bool:
    """Torch refuses to write a tensor that overlaps itself, so its size is enough to tell."""
    return isinstance(view, View) and torch.Size(view.shape).numel() == view.buffer.numel
