"""Each run's curves, best epoch and stopping, kept on the device."""

from typing import Any

import torch
from torch import Tensor

from graphgym_ext.train.spec import Run, Settings


class Tracker:
    """Logs an epoch, and decides which runs improved and which go on. The first of equals wins."""

    def __init__(self, runs: list[Run], settings: Settings, device: torch.device) -> None:
        self.settings, self.device, self.size = settings, device, len(runs)
        self.patience = torch.tensor([run.patience or settings.max_epoch for run in runs]).to(
            device
        )
        self.best = torch.full((self.size,), -torch.inf, dtype=torch.float64, device=device)
        self.best_epoch = torch.zeros(self.size, dtype=torch.long, device=device)
        self.epochs = torch.zeros_like(self.best_epoch)
        self.active = torch.ones_like(self.best_epoch, dtype=torch.bool)
        self.finite = torch.ones_like(self.active)
        self.state = {
            name: getattr(self, name)
            for name in ("best", "best_epoch", "epochs", "active", "finite")
        }
        # Split -> the names of its values, and their [R, epochs, names] history.
        self.names: dict[str, list[str]] = {}
        self.history: dict[str, Tensor] = {}
        # Split -> its predictions at each run's best epoch, and its labels.
        self.kept: dict[str, tuple[Tensor, Tensor]] = {}

    def update(self, epoch: Tensor, values: dict[str, dict[str, Tensor]]) -> Tensor | None:
        """Takes each split's ``[R]`` values. If ``val`` is there, returns which runs improved."""
        for split, named in values.items():
            if split not in self.history:
                self._allocate(split, list(named))
            row = torch.stack(list(named.values()), 1).double()
            self.history[split].index_copy_(1, epoch, row.unsqueeze(1))
        self.epochs += self.active
        losses = values["train"]["loss"] + values.get("val", values["train"])["loss"]
        self.finite &= (losses.abs() < torch.inf) >= self.active
        self.active &= self.finite
        if "val" not in values:
            return None
        score = values["val"][self.settings.metric].double()
        score = score if self.settings.higher_is_better else -score
        improved = (score > self.best) & self.active
        torch.where(improved, score, self.best, out=self.best)
        torch.where(improved, epoch, self.best_epoch, out=self.best_epoch)
        self.active &= epoch - self.best_epoch < self.patience
        return improved

    def keep(self, improved: Tensor, split: str, pred: Tensor, y: Tensor) -> None:
        if split not in self.kept:
            self.kept[split] = pred.clone(), y.clone()
        best = self.kept[split][0]
        torch.where(improved.view(-1, 1, 1), pred, best, out=best)

    def last(self, split: str, name: str, epoch: int) -> Tensor:
        return self.history[split][:, epoch, self.names[split].index(name)]

    def save(self, run: int) -> dict[str, Any]:
        return {
            "state": {name: value[run].clone() for name, value in self.state.items()},
            "names": self.names,
            "history": {split: value[run].clone() for split, value in self.history.items()},
            "kept": {split: [t[run].clone() for t in kept] for split, kept in self.kept.items()},
        }

    def load(self, run: int, saved: dict[str, Any], rows: dict[str, int]) -> None:
        """``rows`` gives each split's length in this cohort, which may be padded otherwise."""
        for split, (pred, y) in saved["kept"].items():
            if split not in self.kept:
                shape = (self.size, rows[split])
                self.kept[split] = (
                    pred.new_zeros(*shape, *pred.shape[1:], device=self.device),
                    y.new_zeros(*shape, *y.shape[1:], device=self.device),
                )
            for ours, theirs in zip(self.kept[split], (pred, y), strict=True):
                ours[run, : len(theirs)] = theirs[: rows[split]]
        for name, value in self.state.items():
            value[run] = saved["state"][name]
        for split, history in saved["history"].items():
            if split not in self.history:
                self._allocate(split, saved["names"][split])
            self.history[split][run] = history

    def _allocate(self, split: str, names: list[str]) -> None:
        self.names[split] = names
        self.history[split] = self.best.new_zeros(self.size, self.settings.max_epoch, len(names))
