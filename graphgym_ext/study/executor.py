"""What all executors share: handing out parcels of work, and retrying those that were lost."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from graphgym_ext.study.luggage import Luggage

ATTEMPTS = 3


@dataclass(frozen=True)
class Site:
    """What a worker offers to the function that it runs."""

    device: str
    scratch: Path | None
    progress: Callable[[int], None] | None = None
    can_restart: bool = True  # Whether another worker takes over if this one exits.


@dataclass(frozen=True)
class Lost:
    """Stands for results that never came, because the worker died."""

    reason: str


@dataclass(frozen=True)
class Again:
    """In place of a key's result: its worker is about to exit, and the next is to get this."""

    work: Any


@dataclass(frozen=True)
class Interim:
    """Comes under a key ahead of its result."""

    news: Any


@dataclass(frozen=True)
class Done:
    """Ends the messages of a parcel."""


Parcel = dict[Any, Any]
Function = Callable[[Parcel, Site], Iterator[tuple[Any, Any]]]
# A key with its result; a number of epochs trained; the end of the parcel; or the user's error.
Message = tuple[Any, Any] | int | Done | Lost | Exception


class Executor(ABC):
    """Runs a function, which yields a result for each key of its parcel, on many parcels."""

    workers: int
    on_gpu: bool
    shares_disk = True
    scratch: Path | None = None
    sources: Mapping[str, bytes] = MappingProxyType({})  # The user's files that workers may import.

    @cached_property
    def luggage(self) -> Luggage:
        return Luggage.pack(dict(self.sources))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def map(
        self, function: Function, parcels: Iterable[Parcel], progress: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Yields each key once, with its result or :class:`Lost`, after any :class:`Interim`."""

    @abstractmethod
    def describe(self) -> str:
        """Returns the devices and the number of workers, in words."""

    def stop(self) -> None:  # noqa: B027
        """Ends all work at once. Later parcels get fresh workers."""


class Pool(Executor):
    """An executor whose workers can die.

    What is left of a lost parcel is retried in halves, which singles out a key that kills its
    worker. That key's last attempt runs alone, in case the machine was short of memory.
    """

    def map(
        self, function: Function, parcels: Iterable[Parcel], progress: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        queue, alone = deque(map(dict, parcels)), deque[Parcel]()
        losses: Counter[Hashable] = Counter()
        running: dict[Hashable, Parcel] = {}
        while queue or alone or running:
            if alone and not queue and not running:
                self.stop()
                parcel = alone.popleft()
                running[self.start(function, parcel)] = parcel
            while queue and len(running) < self.workers:
                parcel = queue.popleft()
                running[self.start(function, parcel)] = parcel
            progress(0)
            for handle, message in self.receive():
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, int):
                    progress(message)
                elif isinstance(message, tuple) and isinstance(message[1], Again):
                    running[handle][message[0]] = message[1].work
                elif isinstance(message, tuple) and isinstance(message[1], Interim):
                    yield message
                elif isinstance(message, tuple):
                    del running[handle][message[0]]
                    yield message
                elif len(left := list(running.pop(handle).items())) > 1:
                    half = len(left) // 2
                    queue.extendleft([dict(left[half:]), dict(left[:half])])
                elif left:
                    key = left[0][0]
                    losses[key] += 1
                    if losses[key] == ATTEMPTS:
                        yield key, message
                    else:
                        (alone if losses[key] == ATTEMPTS - 1 else queue).appendleft(dict(left))

    @abstractmethod
    def start(self, function: Function, parcel: Parcel) -> Hashable:
        """Starts a parcel on a free worker, and returns the handle that its messages will carry."""

    @abstractmethod
    def receive(self) -> Iterator[tuple[Hashable, Message]]:
        """Waits a moment for messages. A parcel's last one is :class:`Done` or :class:`Lost`."""
