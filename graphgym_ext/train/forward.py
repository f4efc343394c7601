"""One pass of a GraphGym model over a batch that it must not spoil."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import Data

from graphgym_ext.train.padding import real_mean, real_rows

AUXILIARY_LOSS = "aux_loss"


@dataclass
class Channel:
    """Auxiliary losses and diagnostics of one forward pass: scalars, or one value a graph."""

    losses: list[Tensor] = field(default_factory=list)
    logs: dict[str, Tensor] = field(default_factory=dict)
    scope: ExitStack = field(default_factory=ExitStack)  # It closes as the model returns.


@dataclass(frozen=True)
class Inputs:
    """A batch for every run of a cohort.

    ``shared`` attributes serve all runs. Those in ``stacked``, and the ``masks`` that tell real
    rows from padding, start with an axis of runs.
    """

    shared: dict[str, Any]
    stacked: dict[str, Tensor] = field(default_factory=dict)
    masks: list[Tensor] = field(default_factory=list)

    def of_run(self, run: int) -> tuple[dict[str, Any], list[Tensor]]:
        """Returns one run's attributes and masks."""
        stacked = {name: value[run] for name, value in self.stacked.items()}
        return self.shared | stacked, [mask[run] for mask in self.masks]


class Output(NamedTuple):
    """Predictions ``[n, T]``, their labels, and the scalars that layers reported."""

    pred: Tensor
    y: Tensor
    logs: dict[str, Tensor]

    def as_cohort(self) -> "Output":
        """Adds the axis of runs to a lone run's output."""
        logs = {name: value[None] for name, value in self.logs.items()}
        return Output(self.pred[None], self.y[None], logs)


def copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns attributes that a model may change in place."""
    return {
        name: value.clone() if isinstance(value, Tensor) else value
        for name, value in attributes.items()
        if name != "cache"
    }


def make_batch(attributes: dict[str, Any]) -> Data:
    """Returns a new object each time, since GraphGym's modules overwrite its attributes."""
    batch = Data()
    batch._store._mapping.update(attributes)
    return batch


def forward(
    model: Callable[[Data], Any], attributes: dict[str, Any], masks: list[Tensor]
) -> Output:
    channel = Channel()
    with real_rows(masks):
        with channel.scope:
            pred, y = model(make_batch(attributes | {"channel": channel}))
        logs = {name: real_mean(value) for name, value in channel.logs.items()}
        if channel.losses:
            first, *others = (real_mean(loss) for loss in channel.losses)
            logs[AUXILIARY_LOSS] = sum(others, first)
    return Output(pred.unsqueeze(1) if pred.dim() == 1 else pred, y, logs)
