"""The one training loop. It trains a cohort of runs; a lone run is a cohort of one."""

import random
import time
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
from graphgym_ext.train.forward import AUXILIARY_LOSS
from graphgym_ext.train.learner import Learner
from graphgym_ext.train.objective import Objective, Predictions
from graphgym_ext.train.spec import Outcome, Run, Settings
from graphgym_ext.train.tracker import Tracker

# A checkpoint is skipped if each run has trained for less than the first time since the last one,
# and is written whatever the period after the second.
_CHECKPOINT_SECONDS = (0.5, 120.0)
# Reading whether every run has stopped makes the host wait for a GPU.
_EPOCHS_BETWEEN_READS = {"cpu": 1, "cuda": 10}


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
        self.captures = captures
        if captures:
            captures.state |= self.tracker.state
        # A captured step reads its place from these; a Python number would be frozen.
        self.epoch = torch.zeros(1, dtype=torch.long, device=self.device)
        self.step = torch.zeros_like(self.epoch)
        self.seen: dict[str, Tensor] = {}
        self.done, self.seconds = 0, 0.0

    def train(self, scratch: Path | None = None) -> Iterator[None]:
        """Trains until every run has ended, pausing after each epoch so that others can overlap."""
        settings, saved_at = self.settings, self.seconds
        for epoch in range(self.done, settings.max_epoch):
            started = time.perf_counter()
            if self.captures is None:
                seed_generators(self.runs[0].seed, epoch + 1)
            after_evaluation = epoch > 0 and self._evaluates(epoch - 1) and self.captures is None
            val_loss = self.tracker.last("val", "loss", epoch - 1) if after_evaluation else None
            self.learner.start_epoch(epoch, val_loss)
            self.epoch.fill_(epoch)

            for step, shape in enumerate(self.feed.plan(epoch), 1):
                if self.feed.steps > 1:
                    self.step.fill_(step - 1)
                update = step % settings.accumulate == 0 or step == self.feed.steps
                self._run((shape, update), partial(self._train_step, shape, update))
            evaluate = self._evaluates(epoch)
            self._run(evaluate, partial(self._end_epoch, evaluate))

            self.done = epoch + 1
            read = self.done % _EPOCHS_BETWEEN_READS[self.device.type] == 0
            last = self.done == settings.max_epoch
            ended = ((read or last) and not self.tracker.active.any()) or last
            self.seconds += (time.perf_counter() - started) / len(self.runs)
            if ended:
                return
            if scratch is not None and self._checkpoint_due(self.seconds - saved_at):
                saved_at = self.seconds
                for index, run in enumerate(self.runs):
                    resume.save(scratch, run.id, self._save(index))
            yield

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
        if self.captures is None or key not in self.captures.replays:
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

    def _save(self, run: int) -> dict[str, Any]:
        return {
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
            self.done, self.seconds = saved["done"], saved["seconds"]

    def outcomes(self) -> Iterator[Outcome]:
        tracker = self.tracker
        history = {split: values.cpu().numpy() for split, values in tracker.history.items()}
        rows = zip(
            *(t.tolist() for t in (tracker.epochs, tracker.best_epoch, tracker.finite)), strict=True
        )
        for run, (count, best_epoch, finite) in enumerate(rows):
            weights = self.learner.best_weights(run)
            outcome = Outcome(best_epoch, not finite, self.seconds, self.feed.steps, weights)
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
