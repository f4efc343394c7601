"""Calls as straight-line code, on memory that is laid out in advance.

A replay then makes no view and, where a kernel can fill a given tensor, no allocation.
"""

import builtins
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.train.guard import tags
from graphgym_ext.train.tape.calls import Buffer, Call, Operand, View, last_uses
from graphgym_ext.train.tape.kernels import Kernel

_LINE = 64  # Bytes. Sums round by how their operands are aligned, so every buffer starts a line.
_ADD_TO_FIRST = ("index_add", "scatter_add")


class Arena:
    """Memory for programs that never run at once."""

    def __init__(self) -> None:
        self.memory = torch.empty(0, dtype=torch.uint8)

    def of_size(self, size: int) -> Tensor:
        if size > len(self.memory):  # Pages that nothing touches cost nothing.
            self.memory = torch.empty(size + size // 2 // _LINE * _LINE, dtype=torch.uint8)
        return self.memory


@torch.inference_mode()
def assemble(
    calls: list[Call], result: Operand, choose: Callable[[Call], Kernel], arena: Arena
) -> Callable[[], Tensor]:
    """Returns a function that makes the calls. Its result lasts until the arena's next use."""
    kernels = list(map(choose, calls))
    ends = last_uses(calls, result)
    places, size = _places(calls, kernels, ends)
    code = _Code(arena.of_size(size), places)
    for call, kernel in zip(calls, kernels, strict=True):
        code.call(call, kernel)
        code.lines += [f"del {code.made.pop(b)[0]}" for b in ends[call] if b in code.made]
    code.lines.append(f"return {code.name(result)}")
    module = compile("def replay():\n " + "\n ".join(code.lines), "<tape>", "exec")
    [body] = (constant for constant in module.co_consts if isinstance(constant, CodeType))
    return np.errstate(all="ignore")(torch.inference_mode()(FunctionType(body, code.names)))


def _places(
    calls: list[Call], kernels: list[Kernel], ends: dict[Call, list[Buffer]]
) -> tuple[dict[Buffer, int], int]:
    """Gives each buffer that a kernel fills a place, by choice one that the cache still holds."""
    places: dict[Buffer, int] = {}
    free, size = defaultdict[int, list[int]](list), 0
    for call, kernel in zip(calls, kernels, strict=True):
        ended = [buffer for buffer in ends[call] if buffer in places]
        if kernel.fills and (out := call.only_result):
            room = _room(out.buffer)
            if spent := next((b for b in ended if _can_overwrite(call, out, b)), None):
                ended.remove(spent)
                places[out.buffer] = places[spent]
            elif free[room]:
                places[out.buffer] = free[room].pop()
            else:
                places[out.buffer], size = size, size + room
        for buffer in ended:
            free[_room(buffer)].append(places[buffer])
    return places, size


def _room(buffer: Buffer) -> int:
    """Rounds up to one of four sizes an octave. A spare line keeps rooms out of step in a cache."""
    size = buffer.numel * buffer.dtype.itemsize
    step = max(_LINE, 1 << size.bit_length() >> 3)
    return -(-size // step) * step + _LINE


def _can_overwrite(call: Call, out: View, buffer: Buffer) -> bool:
    if (buffer.numel, buffer.dtype) != (out.buffer.numel, out.dtype):
        return False
    same = View(buffer, out.shape, out.strides, out.offset)
    reads = [view for view in call.operands if isinstance(view, View) and view.buffer is buffer]
    if call.name in _ADD_TO_FIRST:
        return reads == [same] and call.operands[0] is reads[0]
    return "pointwise" in tags(call.func) and all(view == same for view in reads)


class _Code:
    """Lines of Python. Values are never written into them, but named."""

    def __init__(self, memory: Tensor, places: dict[Buffer, int]) -> None:
        self.memory, self.places = memory, places
        self.lines: list[str] = []
        self.names: dict[str, Any] = {"__builtins__": builtins}
        self.made: dict[Buffer, tuple[str, View]] = {}  # What a kernel has allocated.
        self.typed: dict[torch.dtype, Tensor] = {}
        self.views: dict[tuple[Any, ...], Tensor] = {}

    def call(self, call: Call, kernel: Kernel) -> None:
        filled = {"out": call.only_result} if kernel.fills else {}
        function, args, kwargs = kernel.function, call.args, call.kwargs | filled
        placed = all(isinstance(v, Tensor) or v.buffer in self.places for v in call.operands)
        if kernel.on_arrays and placed:
            function, args = kernel.on_arrays, tuple(map(self._array, args))
            kwargs = {key: self._array(view) for key, view in filled.items()}
        given = [*map(self.name, args), *(f"{key}={self.name(v)}" for key, v in kwargs.items())]
        line = f"{self.name(function)}({', '.join(given)})"
        if not kernel.fills and any(call.results):
            names = [f"v{len(self.lines)}_{index}" for index in range(len(call.results))]
            names = [name if view else "_" for name, view in zip(names, call.results, strict=True)]
            self.made |= {v.buffer: (n, v) for n, v in zip(names, call.results, strict=True) if v}
            line = f"{', '.join(names)}{',' if call.returns_many else ''} = {line}"
        self.lines.append(line)

    def name(self, value: Any) -> str:
        if isinstance(value, View) and value.buffer in self.made:
            name, whole = self.made[value.buffer]
            geometry = (value.shape, value.strides, value.offset)
            return name if value == whole else f"{name}.as_strided(*{self.name(geometry)})"
        if isinstance(value, list) and any(isinstance(item, View) for item in value):
            return f"[{', '.join(map(self.name, value))}]"
        name = f"c{len(self.names)}"
        self.names[name] = self._tensor(value) if isinstance(value, View) else value
        return name

    def _tensor(self, view: View) -> Tensor:
        dtype = view.dtype
        start = self.places[view.buffer] // dtype.itemsize + view.offset
        key = dtype, view.shape, view.strides, start
        if key not in self.views:
            if dtype not in self.typed:
                self.typed[dtype] = self.memory.view(dtype)
            self.views[key] = self.typed[dtype].as_strided(*key[1:])
        return self.views[key]

    def _array(self, value: Any) -> Any:
        value = self._tensor(value) if isinstance(value, View) else value
        return value.detach().numpy() if isinstance(value, Tensor) else value
