"""The state of the cards: where each storage lives, what is reserved, and who wrote it last."""

import itertools
import os
import weakref
from collections import Counter
from dataclasses import dataclass

import torch

_functorch = torch._C._functorch


@dataclass(eq=False)
class Block:
    """A storage's place on a card. ``written`` is a stream and the time of its last write."""

    card: int
    written: tuple[int, int]


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def block_of(tensor):
    return (
        None if torch.nn.parameter.is_lazy(tensor) else getattr(storage_of(tensor), "block", None)
    )


class Machine:
    def __init__(self, cards, memory, unordered, interpret):
        self.cards, self.memory, self.unordered, self.interpret = (
            cards,
            memory,
            unordered,
            interpret,
        )
        self.numbers = itertools.count(1)
        self.card = self.stream = 0
        self.capture = None
        self.target = None  # Where a call with no tensor among its arguments puts its result.
        self.started_in = None  # The process that first touched CUDA.
        self.broken = False
        self.problems = []
        self.launches = Counter()  # By stream. It is also each stream's clock.
        self.seen_by_host = Counter()
        self.log = None  # If a list, it gets each launch's name and bytes.
        self.captures = 0
        # By card, pool and stream. Pool 0 is the common one.
        self.live, self.reserved, self.pool_users = Counter(), Counter(), Counter()
        self.peak = self.refusals = 0
        self.random = torch.Generator().manual_seed(0)

    def start(self):
        if self.started_in not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        self.started_in = os.getpid()

    def fail(self, problem):
        self.problems.append(problem)
        raise RuntimeError(f"CUDA error: {problem}")

    def wait(self, why):
        """The host waits for the current stream, which a capture does not survive."""
        if self.capture is not None:
            self.capture.invalid = True
            self.fail(f"operation not permitted when stream is capturing ({why})")
        self.seen_by_host[self.stream] = self.launches[self.stream]

    def launch(self, blocks):
        if self.broken:
            self.fail("the allocator is used after a capture was invalidated")
        self.launches[self.stream] += 1
        for block in blocks:
            stream, time = block.written
            if stream != self.stream and time > self.seen_by_host[stream]:
                self.problems.append("a stream reads what another may still be writing")

    def free(self, card=0):
        return self.memory - sum(size for key, size in self.reserved.items() if key[0] == card)

    def empty_cache(self):
        if self.capture is None:
            for key in self.reserved:
                if self.pool_users[key[1]] <= 0:
                    self.reserved[key] = self.live[key]

    def allocate(self, storage, card):
        self.start()
        key = (card, self.capture.pool if self.capture else 0, self.stream)
        size = -(-storage.nbytes() // 512) * 512
        for last_try in (False, True):
            if self.live[key] + size - self.reserved[key] <= self.free(card):
                break
            if last_try:
                self.refusals += 1
                raise torch.OutOfMemoryError("CUDA out of memory.")
            self.empty_cache()
        self.live[key] += size
        self.reserved[key] = max(self.reserved[key], self.live[key])
        self.peak = max(self.peak, self.memory - self.free(card))
        storage.block = Block(card, (self.stream, self.launches[self.stream]))
        weakref.finalize(storage, self.live.subtract, {key: size})
