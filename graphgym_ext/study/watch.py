"""Showing epochs as they train: to TensorBoard, to Weights & Biases, and to a callback."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from graphgym_ext.config.tree import Config
from graphgym_ext.errors import InputError, require
from graphgym_ext.results import RunRecord, events, layout
from graphgym_ext.train.spec import Figures


@dataclass(frozen=True)
class Epoch:
    """One epoch of one run. ``figures`` has names such as ``"val/accuracy"``.

    ``repeat`` decides the split. ``trial`` numbers a search's trial, which has no test figures.
    """

    design: str
    repeat: int
    trial: int | None
    epoch: int
    figures: Figures


OnEpoch = Callable[[Epoch], Any]


@dataclass(frozen=True)
class Subject:
    """A run that may be watched."""

    design: str
    repeat: int
    config: Config
    trial: int | None = None

    @property
    def name(self) -> str:
        trial = "" if self.trial is None else f"trial{self.trial}/"
        return f"{self.design}/{trial}{self.config['seed'] + self.repeat}"


class Watch:
    """Passes on the epochs that workers send, a few times a second, between their steps."""

    def __init__(self, folder: Path, configs: list[Config], on_epoch: OnEpoch | None) -> None:
        if on_epoch is not None and not callable(on_epoch):
            raise InputError(f"on_epoch must be a function, not {on_epoch!r}.")
        self.folder, self.on_epoch = folder, on_epoch
        self.wandb = _Wandb(folder) if any(c["wandb"]["use"] for c in configs) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.wandb:
            self.wandb.close()

    def wants(self, run: Subject) -> bool:
        return bool(self.on_epoch or self._draws(run) or self._sends(run))

    def show(self, run: Subject, epochs: list[tuple[int, Figures]]) -> None:
        if self._draws(run):
            path = self.folder / layout.LIVE / run.name / events.NAME
            path.parent.mkdir(parents=True, exist_ok=True)
            first = epochs[0][0] == 0 or not path.exists()
            with path.open("wb" if first else "ab") as file:
                file.write(events.encode(epochs, first))
        if self.wandb and self._sends(run):
            self.wandb.log(run, epochs)
        for epoch, figures in epochs if self.on_epoch else ():
            self.on_epoch(Epoch(run.design, run.repeat, run.trial, epoch, figures))  # type: ignore[misc]

    def ended(self, run: Subject, record: RunRecord) -> None:
        if self.wandb and self._sends(run):
            self.wandb.finish(run, record)

    def paused(self, run: Subject, figures: dict[str, Any]) -> None:
        if self.wandb and run.config["wandb"]["use"]:
            self.wandb.log_trial(run, figures)

    def _draws(self, run: Subject) -> bool:
        config = run.config
        return config["tensorboard_each_run"] or (config["tensorboard_agg"] and run.repeat == 0)

    def _sends(self, run: Subject) -> bool:
        return run.config["wandb"]["use"] and run.trial is None


class _Wandb:
    """Its calls wait for a server, so a thread makes them. Their failure costs no result."""

    def __init__(self, folder: Path) -> None:
        self.module, self.folder = require("wandb", "wandb"), folder
        try:
            if self.module.setup().settings.mode not in ("offline", "disabled", "dryrun"):
                self.module.login()
        except self.module.Error as error:
            raise InputError(f"wandb.use is on, but {error} Or set WANDB_MODE=offline.") from None
        self._thread, self._failed = ThreadPoolExecutor(1), False
        self._runs: dict[str, Any] = {}

    def log(self, run: Subject, epochs: list[tuple[int, Figures]]) -> None:
        def send() -> None:
            theirs = self._open(run.name, run)
            for epoch, figures in epochs:
                theirs.log(figures, step=epoch)

        self._later(send)

    def finish(self, run: Subject, record: RunRecord) -> None:
        def send() -> None:
            theirs = self._open(run.name, run)
            best = {name: getattr(record, name) for name in ("val", "test", "best_epoch")}
            theirs.summary.update(best | {"status": record.status, "params": record.params})
            self._runs.pop(run.name).finish(exit_code=int(record.status != "ok"))

        self._later(send)

    def log_trial(self, run: Subject, figures: dict[str, Any]) -> None:
        row = figures | {"trial": run.trial, "repeat": run.repeat}
        self._later(lambda: self._open(f"{run.design}/trials", run).log(row))

    def close(self) -> None:
        self._later(lambda: [theirs.finish() for theirs in self._runs.values()])
        self._thread.shutdown()

    def _open(self, name: str, run: Subject) -> Any:
        if name not in self._runs:
            keys = run.config["wandb"]
            self._runs[name] = self.module.init(
                project=keys["project"],
                entity=keys["entity"] or None,
                group=keys["name"] or self.folder.name,
                name=name,
                job_type="train" if run.trial is None else "search",
                config={"design": run.design, **(run.config if run.trial is None else {})},
                dir=self.folder / layout.LIVE,
                reinit="create_new",
                settings={"silent": True, "console": "off"},
            )
        return self._runs[name]

    def _later(self, send: Callable[[], Any]) -> None:
        def attempt() -> None:
            try:
                if not self._failed:
                    send()
            except Exception as error:
                self._failed = True
                print(f"Weights & Biases gets no more of this study: {error}", file=sys.stderr)

        self._thread.submit(attempt)
