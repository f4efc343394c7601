"""Dropout with a rate and a random stream for each run, whatever cohort or padding it has."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from graphgym_ext.ops import references
from graphgym_ext.ops.features import SparseFeatures

# A multiplier with a good spectral score for 32-bit congruential generators (Steele and Vigna).
_MULTIPLIER = 0x93D765DD - 2**32

STREAM = ("key", "threshold", "scale")

# Outgrown tables are kept, since captured steps still read them.
_tables: dict[torch.device, list[Tensor]] = {}


class SeededDropout(Module):
    """Drops element ``i`` by the high bits of ``table[i] * key``, then advances the key.

    Each element thus has its own congruential stream. A mask costs one integer product, several
    times less than torch's generator on a CPU, and rows added at the end change no earlier row.
    """

    key: Tensor
    threshold: Tensor
    scale: Tensor

    def __init__(self, p: float, key: int) -> None:
        super().__init__()
        self.p = p
        for name, value in stream(p, key).items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return drop(x, self.key, self.threshold, self.scale)

    def advance(self, x: Tensor) -> list[Tensor]:
        """Moves on to the next mask, and returns the tensors that decide it, for a kernel."""
        key = self.key.mul_(_MULTIPLIER)
        return [_table(x.numel(), x.device), key, self.threshold, self.scale]

    def extra_repr(self) -> str:
        return f"p={self.p}"


def draw_key(keys: np.random.Generator) -> int:
    return int(keys.integers(-(2**31), 2**31))


def stream(p: float, key: int) -> dict[str, Tensor]:
    """Returns the tensors of a new stream of masks."""
    first = torch.tensor(key | 1, dtype=torch.int32)
    threshold = torch.tensor(float(round(p * 2**32) - 2**31))
    scale = torch.tensor(1 / (1 - p) if p < 1 else 0.0)
    return dict(zip(STREAM, (first, threshold, scale), strict=True))


def drop(x: Tensor, key: Tensor, threshold: Tensor, scale: Tensor) -> Tensor:
    """Applies a stream's next mask."""
    if isinstance(x, SparseFeatures):
        return x.map_entries(lambda entries: drop(entries, key, threshold, scale))
    table, key = _table(x.numel(), x.device), key.mul_(_MULTIPLIER)
    if references.dropout.serves(x):  # Its backward pass needs this key.
        return references.dropout([x, table, key.clone(), threshold, scale])[0]
    # Draws and threshold are whole numbers, so this is 0 or 1, without a slow boolean.
    return x * (table * key).to(scale.dtype).sub_(threshold).clamp(0, 1).mul_(scale).view(x.shape)


def seed_dropout(model: Module, seed: int) -> None:
    """Replaces each ``torch.nn.Dropout`` of the model by a ``SeededDropout``."""
    keys = np.random.default_rng([seed, 0xD809])
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if type(child) is torch.nn.Dropout:
                setattr(parent, name, SeededDropout(child.p, draw_key(keys)))


def _table(size: int, device: torch.device) -> Tensor:
    tables = _tables.setdefault(device, [])
    if not tables or len(tables[-1]) < size:
        # The raw stream of a bit generator is the same on every machine, and at every length.
        words = np.random.PCG64(0).random_raw(max(size, 2**16)).view(np.int32)
        tables.append(torch.from_numpy(words | 1).to(device))
    return tables[-1][:size]
