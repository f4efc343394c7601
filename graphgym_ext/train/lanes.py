"""Running unlike cohorts side by side, each on a stream of its own."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from enum import Enum
from typing import Any

import torch

from graphgym_ext.train.cpu import keep_freed_memory

# Cohorts in flight on a GPU. On a CPU there is nothing to overlap.
STREAMS = 4


class Turn(Enum):
    """What a cohort yields when it has no result."""

    PAUSE = "others may go on"
    ALONE = "it goes on once the others have ended, and then has the device to itself"
    ENDED = "it has no more"


class Lanes:
    """Advances cohorts in turn. ``lane`` numbers the stream of the one whose turn it is."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self.streams = [torch.cuda.Stream(device) for _ in range(STREAMS)] if on_gpu else [None]
        self.lane = 0
        self._running: deque[tuple[int, Iterator[Any]]] = deque()

    @property
    def crowded(self) -> bool:
        """Whether other cohorts are in flight beside the one whose turn it is."""
        return bool(self._running)

    def run[T](self, cohorts: Iterable[Iterator[T | Turn]]) -> Iterator[T]:
        keep_freed_memory()
        waiting, running, width = iter(cohorts), self._running, len(self.streams)
        idle, parked, alone = list(range(width))[::-1], deque[tuple[int, Iterator[Any]]](), False
        while True:
            if not running:
                alone = bool(parked)
                running.extend([parked.popleft()] if alone else [])
            while not (parked or alone) and len(running) < width and (new := next(waiting, None)):
                running.append((idle.pop(), new))
            if not running:
                return
            self.lane, cohort = running.popleft()
            item = self._advance(cohort)
            if item is Turn.ENDED:
                idle.append(self.lane)
            elif item is Turn.ALONE:
                parked.append((self.lane, cohort))
                width = max(1, len(running))  # As many as have fitted.
            else:
                running.append((self.lane, cohort))
                if item is not Turn.PAUSE:
                    yield item

    def _advance(self, cohort: Iterator[Any]) -> Any:
        stream = self.streams[self.lane]
        # Decayed weights sink into subnormal numbers, on which some CPUs are very slow.
        torch.set_flush_denormal(True)
        try:
            with nullcontext() if stream is None else torch.cuda.stream(stream):
                return next(cohort, Turn.ENDED)
        finally:
            torch.set_flush_denormal(False)
