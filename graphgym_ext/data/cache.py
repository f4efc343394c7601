"""Content hashes, and a disk cache that many processes can fill at once."""

import os
import random
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from filelock import FileLock
from torch import Tensor

from graphgym_ext import __version__
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import dense_blocks

_LAYOUT = 2  # Changes whenever the same inputs would give another file.


def digest(*values: Any) -> str:
    """Hashes tensors by their content, and anything else by its ``repr``."""
    state = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, Tensor):
            state.update(repr((value.dtype, value.shape)).encode())
            for block in dense_blocks(value):
                state.update(block.contiguous().flatten().numpy().data)
        else:
            state.update(repr(value).encode())
    return state.hexdigest()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Makes other people's loaders repeatable, and hides their draws from the run that follows."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@dataclass(frozen=True)
class Cache:
    """A folder of results, each named by the hash of all that it depends on."""

    folder: Path

    def lock(self, name: str) -> FileLock:
        """Returns a lock between processes, which ends with its holder."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{error}. Set dataset.cache_dir to a writable folder.") from error
        return FileLock(self.folder / f"{name}.lock")

    def get[T](self, kind: str, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
        """Returns ``compute()``, which holds tensors and plain values, and runs at most once."""
        path = self.folder / f"{kind}-{digest(__version__, _LAYOUT, *inputs)}.pt"
        if not zipfile.is_zipfile(path):  # Absent, or cut short by a power failure.
            with self.lock(path.stem):
                if not zipfile.is_zipfile(path):
                    value, partial = compute(), path.with_suffix(".partial")
                    with partial.open("wb") as file:
                        torch.save(value, file)
                        file.flush()
                        os.fsync(file.fileno())
                    partial.replace(path)
        # Mapped, so that workers share one copy.
        return torch.load(path, weights_only=True, mmap=True)


def remember[T](kept: dict[Any, T], most: int, key: Any, build: Callable[[], T]) -> T:
    """Returns ``build()``, once for each of the ``most`` keys used last."""
    kept[key] = kept.pop(key) if key in kept else build()
    if len(kept) > most:
        del kept[next(iter(kept))]
    return kept[key]
