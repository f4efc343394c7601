"""The interface between a task's data and the loop."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from graphgym_ext.train.learner import Learner
from graphgym_ext.train.objective import Predictions


class Feed(Protocol):
    """Runs a cohort's models over each run's own examples."""

    steps: int

    def plan(self, epoch: int) -> Sequence[Hashable]:
        """Starts an epoch, and returns each step's shape. Steps of one shape share a capture."""

    def train(
        self, learner: Learner, shape: Hashable, step: Tensor
    ) -> tuple[Predictions, dict[str, Tensor]]:
        """Returns the predictions and logs of a step. Every step gives as many rows."""

    def evaluate(self, learner: Learner) -> dict[str, Predictions]:
        """Returns the predictions for ``val`` and, if there is such a split, ``test``."""


def pad_rows(indices: list[Tensor], fill: int = 0) -> tuple[Tensor, Tensor]:
    """Stacks each run's indices, and tells the real ones from those that fill up shorter rows."""
    stacked = pad_sequence(indices, batch_first=True, padding_value=fill)
    lengths = torch.tensor([len(index) for index in indices]).unsqueeze(1)
    return stacked, torch.arange(stacked.size(1)) < lengths
