"""Triton kernels as torch operators: differentiable, stackable, and checked before they are used.

A kernel is defined by its entry in ``references``.
Its module in ``kernels`` has a ``forward`` with the same arguments and results. Its ``backward``
takes those tensors and the results' gradients, then the numbers, and returns the inputs' gradients.
"""

import importlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.ops import private

Sample = tuple[list[Tensor], list[float]]
KERNELS: dict[str, "Kernel"] = {}
VERDICTS: dict[str, str] = {}  # For each kernel that was wanted: "triton", or why it is not used.

_library = torch.library.Library("graphgym_ext", "DEF")
_library.define("fused(str name, bool backward, Tensor[] tensors, float[] numbers) -> Tensor[]")


@dataclass(frozen=True)
class Kernel:
    """The first ``inputs`` tensors get gradients, and the first ``outputs`` results pass them on.

    ``sample`` returns small tensors and numbers to check it on.
    """

    name: str
    reference: Callable[..., Sequence[Tensor]]
    sample: Callable[[], Sample]
    inputs: int = 0
    outputs: int = 1

    @cached_property
    def arity(self) -> int:
        with torch.random.fork_rng([]):
            return len(self.sample()[0])

    def serves(self, x: Tensor) -> bool:
        """Tells whether the kernel takes tensors like this one, and has passed its check."""
        if not x.is_cuda or x.dtype != torch.float32 or not x.numel():
            return False
        if torch.compiler.is_compiling() or torch.is_autocast_enabled("cuda"):
            return False
        if self.name not in VERDICTS:
            VERDICTS[self.name] = self.verdict(x.device)
            if VERDICTS[self.name] != "triton":
                warnings.warn(f"Doing without {self.name}: {VERDICTS[self.name]}", stacklevel=1)
        return VERDICTS[self.name] == "triton"

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[float] = ()) -> list[Tensor]:
        """Applies the kernel to one run's tensors."""
        stacked = (tensor.unsqueeze(0) for tensor in tensors)
        return [out.squeeze(0) for out in _Apply.apply(self, list(map(float, numbers)), *stacked)]

    def launch(
        self, tensors: Sequence[Tensor], numbers: Sequence[float], back: bool = False
    ) -> Any:
        return torch.ops.graphgym_ext.fused(self.name, back, list(tensors), list(numbers))

    def verdict(self, device: torch.device) -> str:
        """Builds the kernel, which takes a C compiler, and compares it with the reference."""
        try:
            with private.outside_transforms(), torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                tensors, numbers = self.sample()
                return (
                    "triton" if self.agrees(tensors, numbers, device) else "it gave a wrong result"
                )
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            return repr(error)

    def agrees(
        self,
        tensors: list[Tensor],
        numbers: list[float],
        device: torch.device,
        tolerance: float = 1e-3,
    ) -> bool:
        # What all runs share stays shared, since a kernel may treat that otherwise.
        there = [
            t.clone().to(device) if t.stride(0) else t[0].to(device).expand(t.shape)
            for t in tensors
        ]
        found, expected = self.launch(there, numbers), emulate(self.name, False, tensors, numbers)
        if self.inputs:
            grads = [torch.randn_like(out) for out in expected[: self.outputs]]
            found += self.launch(
                [*there, *found, *(g.to(device) for g in grads)], numbers, back=True
            )
            expected += emulate(self.name, True, [*tensors, *expected, *grads], numbers)
        found, expected = found + there, expected + tensors  # Some change their arguments.
        return all(
            ours.shape == theirs.shape
            and bool(
                (ours.cpu() - theirs).double().norm() <= tolerance * theirs.double().norm() + 1e-6
            )
            for ours, theirs in zip(found, expected, strict=True)
        )


def kernel(
    sample: Callable[[], Sample], inputs: int = 0, outputs: int = 1
) -> Callable[..., Kernel]:
    """Declares the kernel that a reference is named after."""

    def declare(reference: Callable[..., Sequence[Tensor]]) -> Kernel:
        name = reference.__name__
        return KERNELS.setdefault(name, Kernel(name, reference, sample, inputs, outputs))

    return declare


def emulate(name: str, backward: bool, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    """Returns what a launch must, by the kernel's reference."""
    kernel, tensors = KERNELS[name], [tensor.detach() for tensor in tensors]
    if not backward:
        return [
            out.clone(memory_format=torch.contiguous_format)
            for out in kernel.reference(*tensors, *numbers)
        ]
    # The tensors end with the results and their gradients.
    count, grads = kernel.arity, tensors[-kernel.outputs :]
    given = [
        tensor.clone().requires_grad_(i < kernel.inputs) for i, tensor in enumerate(tensors[:count])
    ]
    with torch.enable_grad():
        outs = kernel.reference(*given, *numbers)[: kernel.outputs]
        found = torch.autograd.grad(outs, given[: kernel.inputs], grads, materialize_grads=True)
    return [grad.clone(memory_format=torch.contiguous_format) for grad in found]


def run_triton(
    name: str, backward: bool, tensors: list[Tensor], numbers: list[float]
) -> list[Tensor]:
    module = importlib.import_module(f"graphgym_ext.ops.kernels.{name}")
    with torch.cuda.device(tensors[0].get_device()):
        return list((module.backward if backward else module.forward)(*tensors, *numbers))


_library.impl("fused", run_triton, "CompositeExplicitAutograd")


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(kernel: Kernel, numbers: list[float], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(kernel.launch(tensors, numbers))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.kernel, ctx.numbers, *tensors = inputs
        ctx.count = len(tensors)
        ctx.mark_non_differentiable(*output[ctx.kernel.outputs if ctx.kernel.inputs else 0 :])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *output)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        kernel, saved = ctx.kernel, ctx.saved_tensors
        given = [
            torch.zeros_like(out) if grad is None else grad
            for grad, out in zip(grads[: kernel.outputs], saved[ctx.count :], strict=False)
        ]
        found = kernel.launch([*saved, *given], ctx.numbers, back=True)
        return None, None, *found, *[None] * (ctx.count - len(found))

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], kernel: Kernel, numbers: list[float], *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        runs = info.batch_size
        stacked = (
            tensor.expand(runs, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims[2:], strict=True)
        )
        outs = _Apply.apply(kernel, numbers, *(tensor.flatten(0, 1) for tensor in stacked))
        return tuple(out.unflatten(0, (runs, -1)) for out in outs), (0,) * len(outs)
