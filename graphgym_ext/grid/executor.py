"""What all executors share: handing out tasks, and retrying those whose worker was lost."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

ATTEMPTS = 3


@dataclass(frozen=True)
class Site:
    """What a worker offers to the function that it runs."""

    device: str
    scratch: Path | None
    progress: Callable[[int], None] | None = None


@dataclass(frozen=True)
class Lost:
    """Stands for results that never came, because the worker died."""

    reason: str


@dataclass(frozen=True)
class Done:
    """Ends the messages of a task."""


Task = dict[Any, Any]
Function = Callable[[Task, Site], Iterator[tuple[Any, Any]]]
# A key with its result; a number of epochs trained; the end of the task; or the user's error.
Message = tuple[Any, Any] | int | Done | Lost | Exception


class Executor(ABC):
    """Runs a function, which yields a result for each key of its task, on many tasks."""

    workers: int
    on_gpu: bool
    scratch: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def map(
        self, function: Function, tasks: Iterable[Task], progress: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Yields each key once, with its result or with :class:`Lost`."""

    @abstractmethod
    def describe(self) -> str:
        """Returns the devices and the number of workers, in words."""

    def stop(self) -> None:  # noqa: B027
        """Ends all work at once. Later tasks get fresh workers."""


class Pool(Executor):
    """An executor whose workers can die.

    What is left of a lost task is retried in halves, which singles out a key that kills its
    worker. That key's last attempt runs alone, in case the machine was short of memory.
    """

    def map(
        self, function: Function, tasks: Iterable[Task], progress: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        queue, alone = deque(map(dict, tasks)), deque[Task]()
        losses: Counter[Hashable] = Counter()
        running: dict[Hashable, Task] = {}
        while queue or alone or running:
            if alone and not queue and not running:
                self.stop()
                task = alone.popleft()
                running[self.start(function, task)] = task
            while queue and len(running) < self.workers:
                task = queue.popleft()
                running[self.start(function, task)] = task
            progress(0)
            for handle, message in self.receive():
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, int):
                    progress(message)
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
    def start(self, function: Function, task: Task) -> Hashable:
        """Starts a task on a free worker, and returns the handle that its messages will carry."""

    @abstractmethod
    def receive(self) -> Iterator[tuple[Hashable, Message]]:
        """Waits a moment for messages. A task's last one is :class:`Done` or :class:`Lost`."""
