"""The part of torch's Python interface that names devices, streams and graphs."""

import os
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from graphgym_ext.ops import fused
from stand_in.machine import Machine, block_of
from stand_in.operators import Graph, Operators, tensors_in

_HOST = torch.device("cpu")
_FROM_PYTHON = (torch.tensor, torch.as_tensor, Tensor.new_tensor)


def _device(tensor):
    block = block_of(tensor)
    return torch.device("cuda", block.card) if block else _HOST


class Calls(TorchFunctionMode):
    """Turns the device that a call names into the CPU, and notes where its result belongs."""

    def __init__(self, machine, operators):
        super().__init__()
        self.machine, self.operators = machine, operators

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        inner = isinstance(func, torch._ops.OpOverload)  # Another mode passes it on.
        if inner or getattr(func, "__name__", "") in ("__get__", "__set__", "_parse_to", "device"):
            return func(*args, **kwargs)
        here = next(filter(None, map(block_of, tensors_in((args, kwargs)))), None)
        target, named = here and here.card, kwargs.get("device")
        if func in (Tensor.numpy, Tensor.__array__) and here:
            raise TypeError("can't convert cuda device type tensor to numpy.")
        if func is Tensor.tolist and here:
            args = (self.move(args[0], None),)
        if func in (Tensor.to, Tensor.cpu):
            named, dtype = self.destination(func, args, kwargs)
            if named is not None:
                moved = self.move(args[0], self.card(named))
                return moved if dtype is None else self.call(moved.to, None, (dtype,), {})
        elif named is not None:
            target, kwargs["device"] = self.card(named), _HOST
        if func in _FROM_PYTHON and target is not None and not torch.is_tensor(args[-1]):
            return self.move(self.call(func, None, args, kwargs), target)
        return self.call(func, target, args, kwargs)

    def call(self, func, target, args, kwargs):
        before, self.machine.target = self.machine.target, target
        try:
            return func(*args, **kwargs)
        finally:
            self.machine.target = before

    @staticmethod
    def destination(func, args, kwargs):
        if func is Tensor.cpu:
            return _HOST, None
        if args[1:] and isinstance(args[1], Tensor):
            return _device(args[1]), args[1].dtype
        return torch._C._nn._parse_to(
            *args[1:], **{k: v for k, v in kwargs.items() if k != "copy"}
        )[:2]

    def card(self, device):
        device = torch.device(device)
        if device.type == "cpu":
            return None
        return self.machine.card if device.index is None else device.index

    def move(self, tensor, card):
        block = block_of(tensor)
        if (block and block.card) == card or torch.nn.parameter.is_lazy(tensor):
            return tensor
        self.operators.moving = True
        try:
            return self.call(Tensor.to, card, (tensor, _HOST), {"copy": True})
        finally:
            self.operators.moving = False


class Stream:
    def __init__(self, machine, device=None, number=None):
        machine.start()
        self.machine = machine
        self.cuda_stream = next(machine.numbers) if number is None else number

    def synchronize(self):
        with _using(self.machine, self):
            self.machine.wait("synchronize")


class Event:
    """Every launch takes a millisecond."""

    def __init__(self, machine, enable_timing):
        self.machine = machine

    def record(self):
        self.time = self.machine.launches[self.machine.stream]

    def synchronize(self):
        self.machine.wait("an event")

    def elapsed_time(self, end):
        return float(end.time - self.time)


@contextmanager
def _using(machine, stream):
    before, machine.stream = machine.stream, stream.cuda_stream
    try:
        yield
    finally:
        machine.stream = before


@contextmanager
def cuda(cards=1, memory=2**36, unordered=True, interpret=False):
    """Yields the machine. With ``interpret``, Triton's interpreter runs the fused kernels."""
    machine = Machine(cards, memory, unordered, interpret)
    operators = Operators(machine)

    def count():
        machine.start()  # As under MIG, or without NVML.
        return cards

    def select(device):
        machine.start()
        machine.card = torch.device(device).index

    def backward(*args, run=torch.autograd._engine_run_backward, **kwargs):
        with Calls(machine, operators):  # A mode is off inside the call that it handles.
            return run(*args, **kwargs)

    api = {
        "init": machine.start,
        "device_count": count,
        "is_initialized": lambda: machine.started_in == os.getpid(),
        "set_device": select,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device=None: f"stand-in {machine.card}",
        "manual_seed": lambda seed: None,
        "Stream": partial(Stream, machine),
        "stream": partial(_using, machine),
        "current_stream": lambda device=None: Stream(machine, number=machine.stream),
        "synchronize": lambda device=None: machine.seen_by_host.update(machine.launches),
        "Event": partial(Event, machine),
        "CUDAGraph": partial(Graph, machine),
        "graph_pool_handle": lambda: next(machine.numbers),
        "empty_cache": machine.empty_cache,
        "mem_get_info": lambda device: (machine.free(machine.card), memory),
    }
    properties = {
        "device": property(_device),
        "is_cuda": property(lambda tensor: block_of(tensor) is not None),
        "is_cpu": property(lambda tensor: block_of(tensor) is None),
    }
    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(torch.cuda, **api),
            mock.patch.multiple(Tensor, create=True, **properties),
            mock.patch("torch.backends.cuda.is_built", lambda: True),
            # A CUDA build's recurrent layers and optimizers would ask the real driver.
            mock.patch("torch.backends.cudnn.is_acceptable", lambda tensor: False),
            mock.patch("torch.accelerator.current_accelerator", lambda *args, **kwargs: None),
            mock.patch("torch.autograd._engine_run_backward", backward),
            mock.patch("torch.autocast", lambda *args, **kwargs: nullcontext()),
            mock.patch.dict(fused.VERDICTS, clear=True),
            Calls(machine, operators),
            operators,
        ):
            stack.enter_context(patch)
        yield machine
