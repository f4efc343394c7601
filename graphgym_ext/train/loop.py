"""The one training loop. It trains a cohort of runs; a lone run is a cohort of one."""

import random
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data.corpus import PARTS
from graphgym_ext.train import resume
from graphgym_ext.train.capture import Captures, Step
from graphgym_ext.train.clock import Clock
from graphgym_ext.train.forward import AUXILIARY_LOSS
from graphgym_ext.train.learner import Learner
from graphgym_ext.train.objective import Objective, Predictions
from graphgym_ext.train.spec import Figures, Outcome, Run, Settings
from graphgym_ext.train.stack import StackedLearner
from graphgym_ext.train.tracker import Tracker

# A checkpoint is skipped if each run has trained for less than the first time since the last one,
# and is written whatever the period after the second.
_CHECKPOINT_SECONDS = (0.5, 120.0)
# Reading whether every run has stopped makes the host wait for a GPU.
_EPOCHS_BETWEEN_READS = {"cpu": 1, "cuda": 10}


class Feed(Protocol):
    """Runs a cohort's models over each run's own examples."""

    steps: int
    own: list[Tensor]  # All that its training steps read beside the corpus. Empty if unknown.
    changing: list[Tensor]  # What ``plan`` writes.

    def plan(self, epoch: int) -> Sequence[Hashable]:
        """Starts an epoch, and returns each step's shape. Steps of one shape share a capture."""

    def train(
        self, learner: Learner, shape: Hashable, step: Tensor
    ) -> tuple[Predictions, dict[str, Tensor]]:
        """Returns the predictions and logs of a step. Every step gives as many rows."""

    def evaluate(self, learner: Learner) -> dict[str, Predictions]:
        """Returns the predictions for ``val`` and, if there is such a split, ``test``."""


class Cohort:
    """Runs that train in step. With ``captures``, the steps are recorded and replayed."""

    def __init__(
        self,
        runs: list[Run],
        learner: Learner,
        feed: Feed,
        objective: Objective,
        settings: Settings,
        captures: Captures | None = None,
    ) -> None:
        self.runs, self.learner, self.feed = runs, learner, feed
        self.objective, self.settings = objective, settings
        self.device = learner.rate.device
        self.tracker = Tracker(runs, settings, self.device)
        # A captured step reads its place from these; a Python number would be frozen.
        self.epoch = torch.zeros(1, dtype=torch.long, device=self.device)
        self.step = torch.zeros_like(self.epoch)
        self.captures = captures
        if captures:
            captures.state |= self.tracker.state
            captures.tapes.expect_changes([self.epoch, *feed.changing])
            captures.tapes.expect_changes([self.step] * (feed.steps > 1))
        self.seen: dict[str, Tensor] = {}
        self.done, self.clock, self.earlier_seconds = 0, Clock(self.device), 0.0
        self.going = [True] * len(runs)  # As the host last saw it.

    @property
    def seconds(self) -> float:
        """Each run's share of the time."""
        return self.earlier_seconds + self.clock.read() / len(self.runs)

    @property
    def is_read(self) -> bool:
        """Whether the host has waited for this epoch, so that reading more of it costs little."""
        return self.done % _EPOCHS_BETWEEN_READS[self.device.type] == 0

    @property
    def layout(self) -> Hashable:
        """A key that is equal where one design's cohorts can replay each other's training steps."""
        if (
            not isinstance(self.learner, StackedLearner)
            or self.settings.foreign
            or not self.feed.own
        ):
            return None  # Others' models may hold tensors that are neither weights nor buffers.
        return self.learner.layout, tuple(t.shape for t in self.feed.own), self.feed.steps

    def take_over(self, ended: "Cohort") -> None:
        """Moves into the tensors of a cohort with the same layout, and keeps its training steps."""
        assert isinstance(ended.learner, StackedLearner) and isinstance(
            self.learner, StackedLearner
        )
        assert ended.captures is not None
        ended.learner.refill(self.learner)
        for ours, theirs in zip(self.feed.own, ended.feed.own, strict=True):
            ended.captures.overwrite(theirs, ours)
            ours.set_(theirs)  # type: ignore[call-overload]
        self.learner, self.step, self.seen = ended.learner, ended.step, ended.seen
        self.captures = ended.captures
        self.captures.state |= self.tracker.state
        self.captures.tapes.expect_changes([self.epoch])
        for evaluate in (False, True):
            self.captures.replays.pop(evaluate, None)

    def train(self, scratch: Path | None = None, until: int | None = None) -> Iterator[None]:
        """Trains to the runs' end or to epoch ``until``, yielding so that others can overlap."""
        saved_at, until = 0.0, until or self.settings.max_epoch
        for epoch in range(self.done, until):
            with self.clock.lap():
                self._epoch(epoch)
            self.done = epoch + 1
            if self.is_read:
                self.going = self.tracker.active.tolist()
                self.clock.read()
            if self.done == until or not any(self.going):
                return
            age = (self.clock.host_seconds - saved_at) / len(self.runs)
            if scratch is not None and self._checkpoint_due(age):
                saved_at = self.clock.host_seconds
                for index, run in enumerate(self.runs):
                    resume.save(scratch, run.id, resume.to_bytes(self.save(index)))
            yield

    def _epoch(self, epoch: int) -> None:
        if self.captures is None:
            seed_generators(self.runs[0].seed, epoch + 1)
        after_evaluation = epoch > 0 and self._evaluates(epoch - 1) and self.captures is None
        val_loss = self.tracker.last("val", "loss", epoch - 1) if after_evaluation else None
        self.learner.start_epoch(epoch, val_loss)
        self.epoch.fill_(epoch)

        for step, shape in enumerate(self.feed.plan(epoch), 1):
            if self.feed.steps > 1:
                self.step.fill_(step - 1)
            update = step % self.settings.accumulate == 0 or step == self.feed.steps
            self._run((shape, update), partial(self._train_step, shape, update))
        evaluate = self._evaluates(epoch)
        self._run(evaluate, partial(self._end_epoch, evaluate))

    def _train_step(self, shape: Hashable, update: bool) -> Tensor:
        self.learner.model.train()
        predictions, logs = self.feed.train(self.learner, shape, self.step)
        predictions = self._in_units(predictions)
        loss = self.objective.loss(predictions)
        if AUXILIARY_LOSS in logs:
            loss = loss + logs[AUXILIARY_LOSS]
        self.learner.learn(loss, update)
        # Training metrics are those of the passes that trained, as in GraphGym.
        for name, value in (
            predictions._asdict() | {f"log/{k}": v for k, v in logs.items()}
        ).items():
            if name not in self.seen:
                self.seen[name] = value.new_zeros(len(value), self.feed.steps, *value.shape[1:])
            self.seen[name].index_copy_(1, self.step, value.detach().unsqueeze(1))
        return loss

    @torch.no_grad()
    def _end_epoch(self, evaluate: bool) -> Tensor:
        trained = Predictions(*(self.seen[name].flatten(1, 2) for name in Predictions._fields))
        train = self.objective.measure(trained, self.settings.train_metrics)
        train["lr"] = self.learner.rate
        for name, value in self.seen.items():
            if name.startswith("log/"):
                examples = self.seen["real"].sum(2)
                train[name.removeprefix("log/")] = (value * examples).sum(1) / examples.sum(1)
        values, held_out = {"train": train}, {}
        if evaluate:
            self.learner.model.eval()
            held_out = {
                part: self._in_units(found)
                for part, found in self.feed.evaluate(self.learner).items()
            }
            values |= {split: self.objective.measure(found) for split, found in held_out.items()}
        improved = self.tracker.update(self.epoch, values)
        if improved is not None:
            self.learner.keep(improved)
            for split, (pred, y, _) in held_out.items():
                self.tracker.keep(improved, split, pred, y)
        return values.get("val", train)["loss"]

    def _in_units(self, found: Predictions) -> Predictions:
        return found._replace(pred=self.objective.in_units(found.pred))

    def _run(self, key: Hashable, step: Step) -> None:
        if self.captures is None or not self.captures.has(key):
            self.settings.enter()
        if self.captures is None:
            step()
        else:
            self.captures.run(key, step)

    def _evaluates(self, epoch: int) -> bool:
        settings = self.settings
        return (epoch + 1) % settings.eval_period == 0 or epoch in (0, settings.max_epoch - 1)

    def _checkpoint_due(self, age: float) -> bool:
        soonest, latest = _CHECKPOINT_SECONDS
        period = self.settings.checkpoint_period
        return (self.done % period == 0 and age >= soonest) or age * len(self.runs) >= latest

    def save(self, run: int) -> dict[str, Any]:
        return {
            "by_name": True,
            "captured": self.captures is not None,
            "done": self.done,
            "seconds": self.seconds,
            "learner": self.learner.save(run),
            "tracker": self.tracker.save(run),
        }

    def restore(self, checkpoints: list[dict[str, Any]]) -> None:
        """Goes on from one checkpoint a run, all of the same epoch."""
        rows = {part: max(len(getattr(r.split, part)) for r in self.runs) for part in PARTS}
        for index, saved in enumerate(checkpoints):
            self.learner.load(index, saved["learner"])
            self.tracker.load(index, saved["tracker"], rows)
            self.done, self.earlier_seconds = saved["done"], saved["seconds"]

    def figures(self, runs: Sequence[int], start: int) -> Iterator[list[tuple[int, Figures]]]:
        """Yields what each run has logged from epoch ``start`` on."""
        tracker, counts = self.tracker, self.tracker.epochs.tolist()
        history = {part: rows[:, start : self.done].cpu() for part, rows in tracker.history.items()}
        for run in runs:
            epochs: list[tuple[int, Figures]] = [(e, {}) for e in range(start, counts[run])]
            for part, names in tracker.names.items():
                tags = [f"{part}/{name}" for name in names]
                for (epoch, found), row in zip(epochs, history[part][run].tolist(), strict=False):
                    if part == "train" or self._evaluates(epoch):
                        found.update(zip(tags, row, strict=True))
            yield epochs

    def outcomes(self, which: Sequence[int]) -> Iterator[Outcome]:
        tracker, seconds = self.tracker, self.seconds
        history = {split: values.cpu().numpy() for split, values in tracker.history.items()}
        columns = [t.tolist() for t in (tracker.epochs, tracker.best_epoch, tracker.finite)]
        for run in which:
            count, best_epoch, finite = (column[run] for column in columns)
            weights = self.learner.best_weights(run)
            outcome = Outcome(best_epoch, not finite, seconds, self.feed.steps, weights)
            evaluated = [epoch for epoch in range(count) if self._evaluates(epoch)]
            for split, names in tracker.names.items():
                epochs = outcome.epochs[split] = (
                    list(range(count)) if split == "train" else evaluated
                )
                outcome.curves[split] = dict(zip(names, history[split][run, epochs].T, strict=True))
            for split, (pred, y) in tracker.kept.items():
                real = len(getattr(self.runs[run].split, split))
                outcome.predictions[split] = pred[run, :real].cpu(), y[run, :real].cpu()
            yield outcome


def seed_generators(seed: int, stage: int) -> None:
    """Seeds the global generators. Doing so each epoch spares checkpoints from holding them."""
    number = int(np.random.SeedSequence([seed, stage]).generate_state(1)[0])
    random.seed(number)
    np.random.seed(number)
    torch.default_generator.manual_seed(number)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(number)
