"""What one run leaves behind."""

from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 2
NEAR_BUDGET = 0.05  # How far a run's parameters may be from ``model.budget`` without remark.


@dataclass
class RunRecord:
    """The contents of a run's ``run.json``. ``val`` and ``test`` are taken at ``best_epoch``."""

    id: str
    seed: int
    repeat: int
    dataset: str
    status: str  # ok, failed or diverged
    config: dict[str, Any]
    error: str | None = None
    split_index: int | None = None
    split_scheme: str | None = None
    split_sizes: list[int] | None = None  # train, val, test
    metric: str | None = None
    higher_is_better: bool = True
    best_epoch: int | None = None
    epochs: int = 0
    val: float | None = None
    test: float | None = None
    params: int | None = None
    time_s: float | None = None
    path: str | None = None
    path_reason: str | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    data_fingerprint: str | None = None
    format_version: int = FORMAT_VERSION
    items: int | None = None  # How many could have been tested.
    constant: float | None = None  # What a constant predictor scores in place of ``test``.
    item_se: float | None = None  # The standard error of that score over its items.
    code: str | None = None  # A hash of the user's code that it ran.
    shared_device: bool = False  # Whether other runs trained on it within ``time_s``.
    kernels: dict[str, str] = field(default_factory=dict)  # "triton", or why one was not used.


@dataclass
class RunResult:
    """A finished run, on its way from a worker to the results folder."""

    record: RunRecord
    stats: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # split -> stats.json rows
    checkpoint: bytes | None = None
    predictions: bytes | None = None
