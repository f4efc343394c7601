"""What no captured step may do, on any device."""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.train.spec import UnsafeError

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, private.INDEX_PUT)
_HOST_READS = {"data_dependent_output", "dynamic_output_shape"}


@functools.cache
def tags(func: Any) -> frozenset[str]:
    return frozenset(tag.name for tag in func.tags)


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
            reads = not _HOST_READS.isdisjoint(tags(func)) and "output_size" not in kwargs
        if reads:
            raise UnsafeError(f"the step reads values back from the device ({func})")
        if "nondeterministic_seeded" in tags(func):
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
