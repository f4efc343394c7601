"""Capturing a step, as a CUDA graph or a tape, and checking it before it is trusted."""

import gc
from collections.abc import Hashable
from functools import partial

import torch
from torch import Tensor

from graphgym_ext.train.guard import Guard
from graphgym_ext.train.spec import BrokenCaptureError, UnsafeError
from graphgym_ext.train.tape import Step, Tapes
from graphgym_ext.train.tape.constants import Constants

Values = dict[str, Tensor]

# How far replays may be from plain steps, as a share of how far those moved. A tape repeats the
# same sums. A GPU, or a faster kernel, orders some of them anew, and Adam turns a gradient that is
# only such noise into a full step. A frozen learning rate is off by a half.
_SAME_SUMS, _OTHER_SUMS = 1e-3, 0.2
_ROUNDING = 1e-5  # Of a value's own size, for one that has not moved or was infinite.


class Captures:
    """Runs steps by replay, capturing each the first time that its key is seen.

    ``state`` holds every tensor that a step changes and that a later step reads. ``rate`` is the
    learning rate, which the check changes between two steps.
    """

    def __init__(self, state: dict[str, Tensor], rate: Tensor) -> None:
        self.state, self.rate = state | {"rate": rate}, rate
        self.replays: dict[Hashable, Step] = {}
        self.tapes, self.constants = Tapes(), dict[Hashable, Constants]()
        # Steps never overlap, and none keeps a result, so their graphs can share memory.
        self.pool = torch.cuda.graph_pool_handle() if rate.is_cuda else None

    def run(self, key: Hashable, step: Step) -> None:
        if not self.has(key):
            self.replays[key] = self._capture_and_check(key, step)
        self.replays[key]()

    def has(self, key: Hashable) -> bool:
        return key in self.replays and (key not in self.constants or self.constants[key].hold)

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        """Changes what steps read. A tape that has built on the old values is recorded anew."""
        for key, constants in self.constants.items():
            if constants.include(tensor) and not torch.equal(tensor, values):
                self.replays.pop(key, None)
        tensor.data.copy_(values)  # Equal values must not count as an edit.

    def _capture_and_check(self, key: Hashable, step: Step) -> Step:
        before = self._snapshot()
        # The plain steps go first: they also fill the caches, which must lie outside the capture.
        expected = self._trial(step, before)
        if self.rate.is_cuda:
            fast = self._cuda_graph(step)
        else:
            self.tapes.expect_changes(self.state.values())
            fast, exactly, self.constants[key] = self.tapes.record(step)
        self._restore(before)

        def fault(replay: Step, tolerance: float, again: Values = expected) -> str | None:
            return _difference(before, expected, again, self._trial(replay, before), tolerance)

        name = fault(fast, _OTHER_SUMS if self.rate.is_cuda else _SAME_SUMS)
        if name and self.rate.is_cuda:  # Once more, allowing for how far plain steps differ.
            name = fault(fast, _OTHER_SUMS, self._trial(step, before))
        elif name and not (name := fault(exact := exactly(), _SAME_SUMS)):
            return exact if fault(fast, _OTHER_SUMS) else fast
        if name:
            raise UnsafeError(f"a replay differs from the plain step, in {name}")
        return fast

    def _trial(self, step: Step, before: Values) -> Values:
        if not self.replays:  # A cohort's first check takes two steps.
            step()
        self.rate.mul_(3)
        after = {"its result": step().detach().clone()} | self._snapshot()
        self._restore(before)
        return after

    def _cuda_graph(self, step: Step) -> Step:
        # A capture that fails leaves the process unusable, so look for the usual causes first.
        with Guard(self.rate.device):
            step()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.current_stream().synchronize()
        torch.cuda.empty_cache()  # A capture cannot free cached memory, or finished cohorts' pools.
        gc.disable()  # Collecting an old graph would end the capture.
        graph.capture_begin(pool=self.pool, capture_error_mode="thread_local")
        try:
            with Guard(self.rate.device) as guard:
                out = step().detach()
        finally:
            gc.enable()
            try:
                graph.capture_end()
            except RuntimeError as error:
                raise BrokenCaptureError(f"CUDA could not capture the step ({error})") from error
        # A graph holds addresses, not tensors.
        return partial(_replay, graph, out, {alive() for alive in guard.storages})

    def _snapshot(self) -> Values:
        return {name: value.clone() for name, value in self.state.items()}

    def _restore(self, snapshot: Values) -> None:
        for name, value in self.state.items():
            value.copy_(snapshot[name])


def _replay(graph: torch.cuda.CUDAGraph, out: Tensor, kept_alive: object) -> Tensor:
    graph.replay()
    return out


def _difference(
    before: Values, expected: Values, again: Values, actual: Values, tolerance: float
) -> str | None:
    """Names a value that a replay has got wrong. ``again`` is a second plain result."""
    for name, want in expected.items():
        if torch.equal(want, actual[name]):
            continue
        if not torch.equal(want.isfinite(), actual[name].isfinite()):
            return name
        size, moved, noise, error = (
            (want.double() - other).nan_to_num(0, 0, 0).norm()
            for other in (0, before.get(name, 0), again[name], actual[name])
        )
        if error > tolerance * moved + 3 * noise + _ROUNDING * size:
            return name
    return None
