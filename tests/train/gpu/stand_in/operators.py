"""Running operators under a card's rules, and replaying those that a capture has recorded."""

import importlib
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from graphgym_ext.ops import fused
from stand_in.machine import block_of, storage_of

_ATOMIC = ("scatter_add", "scatter_add_", "index_add", "index_add_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# These launch nothing.
_FREE = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view")


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def compute(machine, func, args, kwargs):
    name = func._schema.name.partition("::")[2]
    if func.namespace == "graphgym_ext" and not machine.interpret:
        # In a new thread, no mode is active and autograd is on.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(fused.emulate, *args).result()
    if machine.unordered and name in _ATOMIC and args[0].is_floating_point() and args[2].dim():
        out, dim, index, source = args
        order = torch.randperm(source.size(dim), generator=machine.random)
        index = index.index_select(dim if index.dim() > 1 else 0, order)
        args = (out, dim, index, source.index_select(dim, order))
    return func(*args, **kwargs)


class Operators(TorchDispatchMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.moving = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self.run(func, args, kwargs or {})

    def run(self, func, args, kwargs):
        machine, name = self.machine, func._schema.name.partition("::")[2]
        inputs = tensors_in((args, kwargs))
        blocks = [block for block in map(block_of, inputs) if block]
        if self.moving and name == "_to_copy":
            machine.wait("a copy between the host and the card")
            card = machine.target
        else:
            card = (
                blocks[0].card
                if blocks
                else None
                if any(t.dim() for t in inputs)
                else machine.target
            )
        card = machine.target if name.startswith("new_") and not blocks else card
        if (named := kwargs.get("device")) and named.type == "cuda":  # From inside another call.
            card, kwargs = named.index or 0, kwargs | {"device": torch.device("cpu")}
        if func.is_view or card is None:
            out = func(*args, **kwargs)
            if blocks and inputs[0].layout != torch.strided and not block_of(tensors_in(out)[0]):
                machine.allocate(storage_of(out), card)  # The indices of a sparse tensor.
            return out
        if func.namespace == "graphgym_ext" and machine.log is not None:
            return self.count_launches(*args)
        if not (self.moving or name.startswith("new_")):
            self.check(func, name, args, kwargs, inputs, blocks)
        machine.launch(blocks)
        recorded = machine.capture and tree_map_only(Tensor, Slot, (args, kwargs))
        out = compute(machine, func, args, kwargs)
        made, given = {}, [storage_of(tensor) for tensor in inputs]
        for place, tensor in enumerate(tensors_in(out)):
            storage = storage_of(tensor)
            if block := getattr(storage, "block", None):
                block.written = (machine.stream, machine.launches[machine.stream])
            elif not any(storage is other for other in given):
                machine.allocate(storage, card)
                made[place] = machine.capture and Slot(tensor)
        if self.moving or (name == "copy_" and len(blocks) == 1 and not args[2:]):
            machine.seen_by_host[machine.stream] = machine.launches[machine.stream]
        if recorded and (
            made or func._schema.is_mutable or name == "fused" or "batch_norm" in name
        ):
            machine.capture.calls.append((func, recorded, made))
        if machine.log is not None and name not in _FREE and (made or func._schema.is_mutable):
            machine.log.append((name, _bytes(inputs, out)))
        return out

    def count_launches(self, *args):
        """Runs a kernel's host code, and logs each launch in its place. Results hold no values."""
        module = importlib.import_module("graphgym_ext.ops.kernels.sparse_product")

        def launcher(kernel, grid):
            def log(*given, **_):
                self.machine.log.append((f"{args[0]} (Triton)", _bytes(tensors_in(given), ())))

            return log

        with mock.patch.object(type(module._product), "__getitem__", launcher), self:
            return fused.run_triton(*args)

    def check(self, func, name, args, kwargs, inputs, blocks):
        machine = self.machine
        if len({block.card for block in blocks}) > 1:
            machine.fail(f"{name} got tensors of two cards")
        if blocks and any(
            t.dim() and t.layout == torch.strided and not block_of(t) for t in inputs
        ):
            if name != "copy_" and not (name in _INDEXING and block_of(args[0])):
                machine.fail(f"{name} got tensors of the card and of the host")
            machine.wait(f"{name} from the host")
        if name in _INDEXING:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = _READS & set(func.tags) and "output_size" not in kwargs
        if reads and blocks:
            machine.wait(name)


def _bytes(inputs, out):
    """Counts each argument and result once, and what a view repeats once too."""
    tensors = [*inputs, *tensors_in(out)]
    return sum(
        t.element_size() * math.prod(n for n, step in zip(t.shape, t.stride(), strict=True) if step)
        for t in tensors
    )


class Slot:
    """What a capture knows of a tensor: an address. A host's value is frozen."""

    def __init__(self, tensor):
        self.block, self.storage = block_of(tensor), weakref.ref(storage_of(tensor))
        self.frozen = None if self.block else tensor.clone()
        self.dtype, self.view = (
            tensor.dtype,
            (tensor.storage_offset(), tensor.shape, tensor.stride()),
        )


class Graph:
    """A ``CUDAGraph``. Unlike a real one, its capture also computes."""

    def __init__(self, machine):
        self.machine, self.calls, self.invalid = machine, [], False

    def capture_begin(self, pool, capture_error_mode):
        machine = self.machine
        if not machine.stream:
            machine.fail("a capture on the default stream")
        self.pool, self.stream, machine.capture = pool, machine.stream, self
        machine.captures += 1
        machine.pool_users[pool] += 1
        weakref.finalize(self, machine.pool_users.subtract, [pool])

    def capture_end(self):
        self.machine.capture = None
        if self.invalid:
            self.machine.broken = True
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )

    def replay(self):
        machine, inside = self.machine, {}
        if machine.stream != self.stream:
            machine.problems.append("a replay shares its stream's cuBLAS workspace with another")

        def fetch(slot):
            if slot.block is None:
                return slot.frozen
            storage = inside[slot.block] if slot.block in inside else slot.storage()
            if storage is None:
                machine.fail("a replay reads freed memory")
            return torch.empty(0, dtype=slot.dtype).set_(storage, *slot.view)

        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for func, recorded, made in self.calls:
                machine.launch(())
                out = tensors_in(compute(machine, func, *tree_map_only(Slot, fetch, recorded)))
                for place, slot in made.items():
                    held, new = slot.storage(), out[place].untyped_storage()
                    inside[slot.block] = new if held is None else held.copy_(new)
