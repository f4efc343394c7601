"""How long a cohort has trained."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Clock:
    """Adds up laps. On a GPU they are timed by its events, since the host runs ahead of it."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.host_seconds = self._device_seconds = 0.0
        self._laps: list[list[torch.cuda.Event]] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * self.on_gpu)]
        started = time.perf_counter()
        if events:
            events[0].record()
        yield
        if events:
            events[1].record()
            self._laps.append(events)
        self.host_seconds += time.perf_counter() - started

    def read(self) -> float:
        """Returns the seconds so far. It waits for the device."""
        for start, end in self._laps:
            end.synchronize()
            self._device_seconds += start.elapsed_time(end) / 1000
        self._laps.clear()
        return self._device_seconds if self.on_gpu else self.host_seconds
