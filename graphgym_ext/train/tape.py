"""Capture on a CPU: a step's operator calls, recorded once and replayed as straight-line code.

A replay skips the modules, autograd and vmap, which are most of a small model's time. As with a
CUDA graph, tensors from outside the step are read and written in place, and all else is frozen.
"""

import builtins
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from graphgym_ext.ops import private
from graphgym_ext.train.cpu import faster_kernel
from graphgym_ext.train.spec import UnsafeError

aten = torch.ops.aten
_IDENTITIES = (aten.detach.default, aten.alias.default)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, private.INDEX_PUT)
_HOST_READS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Guard(private.DispatchMode):
    """Refuses the operators that would make a replay on ``device`` differ from the step itself.

    ``storages`` holds weak references to all that the step has read.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.storages: list[weakref.ref] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in _INDEXING:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = any(tag in func.tags for tag in _HOST_READS) and "output_size" not in kwargs
        if reads:
            raise UnsafeError(f"the step reads values back from the device ({func})")
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise UnsafeError(f"the step draws random numbers outside nn.Dropout ({func})")
        if func is aten.lift_fresh.default:
            raise UnsafeError("the step builds a tensor from Python values")
        out = func(*args, **kwargs)
        if self.device.type != "cpu":
            self._check_devices(func, _tensors((args, kwargs)), _tensors(out))
        return out

    def _check_devices(self, func: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """A graph holds no work of the host, but it may take a host's number as a constant."""
        copies = func.overloadpacket in (aten._to_copy, aten.copy_)
        here = [tensor.device == self.device for tensor in (*inputs, *outputs)]
        for tensor, on_device in zip((*inputs, *outputs), here, strict=True):
            if on_device and tensor.layout == torch.strided:
                self.storages.append(weakref.ref(tensor.untyped_storage()))
            elif not on_device and (tensor.dim() or (copies and any(here))):
                raise UnsafeError(f"the step moves values between the host and the device ({func})")
        if private.operator_parts(func)[1].is_mutable and not any(here):
            raise UnsafeError(f"the step changes a tensor on the host ({func})")


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in private.tree_leaves(value) if isinstance(leaf, Tensor)]


class _Call(NamedTuple):
    code: str
    reads: list[str]
    writes: list[str]
    mutates: bool


class _Recorder(Guard):
    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.calls: list[_Call] = []
        self.constants: dict[str, Any] = {"__builtins__": builtins}
        self.faster: dict[str, Any] = {}
        self.variables = WeakIdKeyDictionary()  # The name of each tensor that the step made.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        out = super().__torch_dispatch__(func, types, args, kwargs)
        if isinstance(out, int):
            return out  # A fact about shapes.
        if func.is_view and args[0] not in self.variables:
            return out  # A view of a tensor from outside is as lasting as that tensor.
        if func in _IDENTITIES:
            self.variables[out] = self.variables[args[0]]
            return out
        reads: list[str] = []
        arguments = [self.name(value, reads) for value in args]
        arguments += [f"{key}={self.name(value, reads)}" for key, value in (kwargs or {}).items()]
        bare, schema = private.operator_parts(func)
        kernel = self.name(bare, reads)
        if faster := faster_kernel(func, args, kwargs):
            self.faster[kernel] = faster
        code = f"{kernel}({', '.join(arguments)})"
        writes = []
        results = [out] if isinstance(out, Tensor) else list(out or ())
        if any(result.alias_info is None or func.is_view for result in schema.returns):
            writes = [f"v{len(self.calls)}_{index}" for index in range(len(results))]
            for name, result in zip(writes, results, strict=True):
                if result is not None:
                    self.variables[result] = name
            code = f"{', '.join(writes)}{'' if isinstance(out, Tensor) else ','} = {code}"
        # Batch norm updates its running statistics without its schema saying so.
        mutates = schema.is_mutable or "batch_norm" in func.__name__
        self.calls.append(_Call(code, reads, writes, mutates))
        return out

    def name(self, value: Any, reads: list[str]) -> str:
        """Returns an expression for an argument. Values are never written into the code."""
        if isinstance(value, Tensor) and value in self.variables:
            reads.append(self.variables[value])
            return reads[-1]
        if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
            return f"[{', '.join(self.name(item, reads) for item in value)}]"
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name


def record(step: Callable[[], Tensor]) -> tuple[Callable[[], Tensor], ...]:
    """Runs ``step`` once, and returns functions that repeat its operator calls.

    The last makes exactly those calls. Any before it takes faster kernels, which round otherwise.
    """
    with _Recorder() as recorder:
        out = step()
    reads: list[str] = []
    lines = [f"return {recorder.name(out, reads)}"]
    # From the end backwards: drop calls that nothing needs, and free each result at its last use.
    live = set(reads)
    for call in reversed(recorder.calls):
        if call.mutates or live.intersection(call.writes):
            if last_uses := {*call.reads, *call.writes} - live:
                lines.append(f"del {', '.join(last_uses)}")
            lines.append(call.code)
            live.update(call.reads)
    module = compile("def replay():\n " + "\n ".join(reversed(lines)), "<tape>", "exec")
    [code] = (constant for constant in module.co_consts if isinstance(constant, CodeType))
    return tuple(
        torch.inference_mode()(FunctionType(code, names))
        for names in [recorder.constants | recorder.faster] * bool(recorder.faster)
        + [recorder.constants]
    )
