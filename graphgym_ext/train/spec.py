"""What the loop is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from torch import Tensor
from torch.nn import Module

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split

PathName = Literal["plain", "captured", "stacked"]
Figures = dict[str, float]  # One epoch's, under names such as "val/accuracy".


class UnsafeError(RuntimeError):
    """A fast path cannot be trusted with this model, which should take a slower one."""


class BrokenCaptureError(UnsafeError):
    """CUDA has invalidated a capture, which leaves the allocator broken until the process ends."""


@dataclass(frozen=True)
class Settings:
    """What all runs of a cohort share."""

    max_epoch: int
    metric: str
    higher_is_better: bool = True
    batch_size: int = 16
    aligned: bool = False  # Whether batches come in an order of sizes that all runs share.
    accumulate: int = 1
    eval_period: int = 1
    train_metrics: bool = True
    checkpoint_period: int = 100
    optimizer: str = "adam"
    momentum: float = 0.9
    # The model has modules from elsewhere, so nothing is assumed of it.
    foreign: bool = False
    large_batches: bool = True  # Whether evaluation may take more graphs at once than training.
    # Runs before any Python code of the model, which may read global state.
    enter: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Run:
    """One member of a cohort. ``rates`` has a learning rate for each epoch.

    ``build_optimizer`` turns parameter groups into the optimizer and scheduler of the plain path.
    """

    id: str
    seed: int
    model: Module
    corpus: Corpus
    split: Split
    weight_decay: dict[str, float]
    rates: Sequence[float]
    build_optimizer: Callable[[list[dict[str, Any]]], tuple[Any, Any]]
    clip: float | None = None
    patience: int = 0


@dataclass
class Outcome:
    """How a run went. ``curves[split][name]`` has a value for each of ``epochs[split]``."""

    best_epoch: int
    diverged: bool
    seconds: float
    steps_per_epoch: int
    weights: dict[str, Tensor]
    epochs: dict[str, list[int]] = field(default_factory=dict)
    curves: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    predictions: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # With labels.
