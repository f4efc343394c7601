"""Capturing a step, as a CUDA graph or a tape, and checking it before it is trusted."""

import gc
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from graphgym_ext.train.spec import UnsafeError
from graphgym_ext.train.tape import Guard, record

Step = Callable[[], Tensor]

# How far replays may be from plain steps, as a share of how far those moved. A tape repeats the
# same sums. A GPU orders some of them anew each time, and Adam turns a gradient that is only such
# noise into a full step. A frozen learning rate is off by a half.
_TOLERANCE = {"cpu": 1e-3, "cuda": 0.2}


class Captures:
    """Runs steps by replay, capturing each the first time that its key is seen.

    ``state`` holds every tensor that a step changes and that a later step reads. ``rate`` is the
    learning rate, which the check changes between two steps.
    """

    def __init__(self, state: dict[str, Tensor], rate: Tensor) -> None:
        self.state, self.rate = state | {"rate": rate}, rate
        self.replays: dict[Hashable, Step] = {}
        # Steps never overlap, and none keeps a result, so their graphs can share memory.
        self.pool = torch.cuda.graph_pool_handle() if rate.is_cuda else None

    def run(self, key: Hashable, step: Step) -> None:
        if key not in self.replays:
            self.replays[key] = self._capture_and_check(step)
        self.replays[key]()

    def _capture_and_check(self, step: Step) -> Step:
        before = self._snapshot()
        # The plain steps go first: they also fill the caches, which must lie outside the capture.
        expected = self._trial(step, before)
        if self.rate.is_cuda:
            again = self._trial(step, before)
            replay = tuned = self._cuda_graph(step)
        else:
            again, (replay, tuned) = expected, record(step)
        self._restore(before)
        actual = self._trial(replay, before)
        for name, want in expected.items():
            if torch.equal(want, actual[name]):
                continue
            moved, noise, error = (
                (want.double() - other.double()).nan_to_num(0, 0, 0).norm()
                for other in (before.get(name, want * 0), again[name], actual[name])
            )
            if error > _TOLERANCE[want.device.type] * moved + 3 * noise:
                raise UnsafeError(f"a replay differs from the plain step, in {name}")
        return tuned

    def _trial(self, step: Step, before: dict[str, Tensor]) -> dict[str, Tensor]:
        # A cohort's first check takes two steps, and so does each on a GPU, where they cost little.
        if self.rate.is_cuda or not self.replays:
            step()
        self.rate.mul_(3)
        after = {"its result": step().detach().clone()} | self._snapshot()
        self._restore(before)
        return after

    def _cuda_graph(self, step: Step) -> Step:
        # A capture that fails can leave the device unusable, so look for the usual causes first.
        with Guard():
            step()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.current_stream().synchronize()
        gc.disable()  # Collecting an old graph would end the capture.
        graph.capture_begin(pool=self.pool, capture_error_mode="thread_local")
        try:
            out = step().detach()
        finally:
            gc.enable()
            graph.capture_end()

        def replay() -> Tensor:
            graph.replay()
            return out

        return replay

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.state.items()}

    def _restore(self, snapshot: dict[str, Tensor]) -> None:
        for name, value in self.state.items():
            value.copy_(snapshot[name])
