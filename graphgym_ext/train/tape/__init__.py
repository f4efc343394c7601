"""Capture on a CPU: a step's operator calls, recorded once and replayed as straight-line code.

A replay skips the modules, autograd and vmap, which are most of a small model's time. As with a
CUDA graph, tensors from outside the step are read and written in place, and all else is frozen.
"""

from collections.abc import Callable, Iterable
from functools import partial
from weakref import WeakSet

import torch
from torch import Tensor

from graphgym_ext.train.tape import kernels
from graphgym_ext.train.tape.constants import Constants, merge_repeats
from graphgym_ext.train.tape.program import Arena, assemble
from graphgym_ext.train.tape.pruned import run_pruned
from graphgym_ext.train.tape.pruning import Pruning
from graphgym_ext.train.tape.recorder import record

Step = Callable[[], Tensor]


class Tapes:
    """Records steps that never run at once. Any tensor that a step edits counts as ``changing``."""

    def __init__(self) -> None:
        self.arena = Arena()
        self.changing: WeakSet[torch.UntypedStorage] = WeakSet()

    def expect_changes(self, tensors: Iterable[Tensor]) -> None:
        self.changing.update(tensor.untyped_storage() for tensor in tensors)

    def record(self, step: Step) -> tuple[Step, Callable[[], Step], Constants]:
        """Runs ``step`` once or twice. Returns a fast replay, which may round otherwise, a way to
        get one that makes exactly the step's calls, and what the first takes to be constant.
        """
        calls, result = record(step)
        self.expect_changes(t for call in calls for t in call.edits if isinstance(t, Tensor))
        exact = partial(assemble, calls, result, kernels.exact_kernel, self.arena)
        constants = Constants(self.changing)
        calls, result = merge_repeats(*constants.fold(calls, result))
        if (pruning := Pruning(calls, result, constants)).kept:
            shorter = partial(run_pruned, calls, result, pruning)
            calls, result = constants.fold(*record(shorter, trusted=True))
        best = partial(kernels.best_kernel, constants=constants)
        return assemble(calls, result, best, self.arena), exact, constants
