"""Executors for this machine: long-lived forked workers, or the calling process itself."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import loky
import torch

from graphgym_ext.errors import InputError
from graphgym_ext.study.executor import Done, Executor, Function, Lost, Message, Parcel, Pool, Site
from graphgym_ext.study.luggage import Luggage

_TICK_S = 0.25


class Cards(NamedTuple):
    number: int
    survive_fork: bool


def find_cards() -> Cards:
    """Counts the GPUs in a child, since under MIG or without NVML, counting them starts CUDA."""
    if not torch.backends.cuda.is_built():
        return Cards(torch.cuda.device_count(), True)
    child = multiprocessing.get_context("fork").Process(target=_exit_with_count)
    child.start()
    child.join()
    if child.exitcode and child.exitcode > 0:
        return Cards(child.exitcode, True)
    count = torch.cuda.device_count()  # There are none, or this process has started CUDA.
    return Cards(count, count == 0)


def _exit_with_count() -> None:
    try:
        torch.cuda.init()
        os._exit(torch.cuda.device_count())
    finally:
        os._exit(0)


def devices(accelerator: str, count: int) -> list[str]:
    """Returns the devices that ``accelerator`` stands for, among ``count`` GPUs."""
    gpus = [f"cuda:{i}" for i in range(count)]
    if accelerator in ("cpu", "auto"):
        return gpus if gpus and accelerator == "auto" else ["cpu"]
    chosen = [gpu for gpu in gpus if accelerator in ("cuda", gpu)]
    if not chosen:
        raise InputError(f"accelerator is {accelerator}, but PyTorch sees {len(gpus)} GPUs here.")
    return chosen


def local_executor(accelerator: str, workers: int | None, threads: int) -> Executor:
    """Returns an executor with, by default, a worker for each GPU or else for each usable core."""
    cards = find_cards()
    found = devices(accelerator, cards.number)
    if workers == 0:
        return InProcess(found[0])
    if workers is None and found == ["cpu"]:
        workers = max(1, loky.cpu_count() // threads)  # It heeds affinity and cgroup quotas.
    return Forked(found, workers or len(found), cards.survive_fork and _can_fork(threads))


def _can_fork(threads: int) -> bool:
    """OpenMP does not survive a fork, and nor do the libraries that urllib calls on macOS."""
    openmp_unused = (os.getenv("OMP_NUM_THREADS"), torch.get_num_threads()) == ("1", 1)
    return sys.platform != "darwin" and (threads == 1 or openmp_unused)


class InProcess(Executor):
    """Runs everything in the calling process, where a debugger or profiler can see it."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.workers = 1
        self.on_gpu = device != "cpu"

    def map(
        self, function: Function, parcels: Iterable[Parcel], progress: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        for parcel in parcels:
            yield from function(parcel, Site(self.device, self.scratch, progress, False))

    def describe(self) -> str:
        return f"{self.device}, in this process"


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    device: str
    busy: bool = False


class Forked(Pool):
    """Workers forked from this process, which spares them its imports, or else started afresh."""

    def __init__(self, devices: list[str], workers: int, fork: bool = True) -> None:
        self.devices, self.fork = devices[:workers], fork
        self.workers = workers
        self.on_gpu = devices != ["cpu"]
        self._pool: dict[Connection, _Worker] = {}

    def describe(self) -> str:
        return f"{', '.join(self.devices)}, with {self.workers} worker{'s' * (self.workers != 1)}"

    def start(self, function: Function, parcel: Parcel) -> Hashable:
        pipe = next((pipe for pipe, w in self._pool.items() if not w.busy), None) or self._fork()
        self._pool[pipe].busy = True
        # A worker that died while idle shows up as lost in the next receive.
        with suppress(ConnectionError):
            pipe.send((function, parcel, self.scratch))
        return pipe

    def receive(self) -> Iterator[tuple[Hashable, Message]]:
        busy = [pipe for pipe, worker in self._pool.items() if worker.busy]
        ready = wait(busy, _TICK_S)
        for pipe in busy:
            # A child of the worker may hold its pipe open after it has died.
            if pipe in ready or not self._pool[pipe].process.is_alive():
                yield pipe, self._read(pipe)

    def stop(self) -> None:
        for worker in self._pool.values():
            if worker.process.pid and worker.process.is_alive():
                os.kill(worker.process.pid, signal.SIGKILL)  # loky's processes have no kill().
        for pipe in list(self._pool):
            self._bury(pipe)

    def _read(self, pipe: Connection) -> Message:
        with suppress(EOFError, OSError):
            if pipe.poll():
                message = pipe.recv()
                self._pool[pipe].busy = not isinstance(message, Done)
                return message
        code = self._bury(pipe)
        if code == -signal.SIGKILL:
            return Lost("The worker was killed, as happens when the machine runs out of memory.")
        cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        return Lost(f"The worker crashed ({cause}).")

    def _bury(self, pipe: Connection) -> int:
        process = self._pool.pop(pipe).process
        process.join()
        pipe.close()
        return process.exitcode or 0

    def _fork(self) -> Connection:
        load = Counter(worker.device for worker in self._pool.values())
        device = min(self.devices, key=load.__getitem__)
        # Unlike spawn, loky does not run the user's script again in the worker.
        context: Any = multiprocessing.get_context("fork" if self.fork else "loky")
        ours, theirs = context.Pipe()
        luggage = None if self.fork else self.luggage
        process = context.Process(target=_serve, args=(theirs, device, os.getpid(), luggage))
        # The worker inherits this mask, which leaves Ctrl-C to us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            process.start()
            self._pool[ours] = _Worker(process, device)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        return ours


def _serve(pipe: Connection, device: str, parent: int, luggage: Luggage | None) -> None:
    gc.freeze()  # Collections then skip what was inherited, and its pages stay shared.
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    torch.set_num_threads(1)
    if luggage:
        luggage.unpack()
    progress = _Throttle(pipe.send)
    with suppress(EOFError, ConnectionError):
        while True:
            function, parcel, scratch = pipe.recv()
            try:
                for result in function(parcel, Site(device, scratch, progress)):
                    progress.flush()
                    pipe.send(result)
            except InputError as error:
                pipe.send(InputError(str(error)))
            pipe.send(Done())


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_TICK_S)
    os._exit(1)


class _Throttle:
    """Adds up epochs, and passes them on a few times a second."""

    def __init__(self, send: Callable[[int], None]) -> None:
        self.send = send
        self.epochs = 0
        self.due = 0.0

    def __call__(self, epochs: int) -> None:
        self.epochs += int(epochs)
        if time.monotonic() >= self.due:
            self.flush()

    def flush(self) -> None:
        if self.epochs:
            self.send(self.epochs)
        self.epochs = 0
        self.due = time.monotonic() + _TICK_S
