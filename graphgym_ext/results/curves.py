"""Per-epoch rows of several runs, lined up as one array."""

from dataclasses import dataclass
from itertools import chain
from operator import itemgetter

import numpy as np

from graphgym_ext.results.layout import Row


@dataclass
class Curves:
    """``values`` has the shape [runs, epochs, keys].

    A run that stopped early keeps its last row, so that every epoch averages the same runs.
    """

    epochs: np.ndarray
    keys: list[str]
    values: np.ndarray
    last: np.ndarray  # Each run's last epoch.

    @classmethod
    def of(cls, runs: list[list[Row]]) -> "Curves":
        keys = [key for key, value in runs[0][-1].items() if not isinstance(value, str | list)]
        keys.remove("epoch")
        tables = [_table(rows, ["epoch", *keys]) for rows in runs]
        epochs = np.unique(np.concatenate([table[:, 0] for table in tables]))
        values = np.stack([table[_at(table[:, 0], epochs), 1:] for table in tables])
        return cls(epochs.astype(int), keys, values, np.array([table[-1, 0] for table in tables]))

    def column(self, key: str) -> np.ndarray:
        return self.values[:, :, self.keys.index(key)]

    def at(self, epochs: np.ndarray) -> np.ndarray:
        """Each run's row at its own epoch, as [runs, keys]."""
        return self.values[np.arange(len(epochs)), _at(self.epochs, epochs)]


def _at(logged: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """For each epoch, the position of the last row logged by then, or else of the first row."""
    return np.maximum(np.searchsorted(logged, epochs, side="right") - 1, 0)


def _table(rows: list[Row], keys: list[str]) -> np.ndarray:
    try:
        flat = list(chain.from_iterable(map(itemgetter(*keys), rows)))
    except KeyError:
        flat = [row.get(key) for row in rows for key in keys]
    return np.array(flat, dtype=float).reshape(len(rows), len(keys))
