"""Running commands in forked children: a real process each, without a second import of torch."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import graphgym_ext.study  # noqa: F401
from graphgym_ext.cli import main

BASE = """
accelerator: cpu
dataset: {name: CSBM}
csbm: {nodes: 60, features: 8, classes: 3}
gnn: {layer_type: gcnconv, dim_inner: 8, dropout: 0.2}
optim: {max_epoch: 5}
"""

# A user's layer. `step` runs before each training pass, and is where tests put their faults.
PLUGIN = """
import os, signal, time
from pathlib import Path

import torch
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.register import register_layer


def step(batch):
    {step}


@register_layer("mine")
class Mine(torch.nn.Module):
    plain_only = "it has side effects"

    def __init__(self, layer_config, **kwargs):
        super().__init__()
        self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)

    def forward(self, batch):
        batch.x = self.lin(batch.x)
        if self.training:
            step(batch)
        return batch
"""


class Command:
    """A running command, which leads its own process group as it would in a terminal."""

    def __init__(self, argv, before=None):
        self.logs = [tempfile.TemporaryFile("w+", encoding="utf-8") for _ in range(2)]  # noqa: SIM115
        self.process = multiprocessing.get_context("fork").Process(
            target=self._run, args=(argv, before)
        )
        self.process.start()
        self.pid = self.process.pid
        os.setpgid(self.pid, self.pid)

    def _run(self, argv, before):
        sys.stdout, sys.stderr = self.logs
        if before:
            before()
        sys.exit(main(argv))

    def group(self):
        """Returns the command's live processes, orphans included."""
        found = []
        for process in psutil.process_iter(["status"]):
            try:
                if os.getpgid(process.pid) == self.pid and process.info["status"] != "zombie":
                    found.append(process.pid)
            except ProcessLookupError:
                continue
        return found

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while True:
            ended = not (self.process.is_alive() or self.group())
            if condition():
                return
            assert not ended, self.logs[1].seek(0) or self.logs[1].read()
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.02)

    def wait(self):
        """Waits for the end, and fails if any process outlives the command."""
        self.until(lambda: not self.process.is_alive())
        self.until(lambda: not self.group(), seconds=30)
        self.code = self.process.exitcode
        self.out, self.err = (log.seek(0) or log.read() for log in self.logs)
        return self


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a command in a scratch folder that holds a tiny `base.yaml`."""
    monkeypatch.chdir(tmp_path)
    Path("base.yaml").write_text(BASE)
    started = []

    def start(*argv, before=None):
        started.append(Command(argv, before))
        return started[-1]

    yield start
    for command in started:
        for pid in command.group():
            os.kill(pid, 9)
        for log in command.logs:
            log.close()


@pytest.fixture
def command(start):
    """Runs a command, and returns it with `code`, `out` and `err`."""
    return lambda *argv, **options: start(*argv, **options).wait()


@pytest.fixture
def grid_args(start):
    """Writes `g.txt`, and returns the arguments that train it without a report."""

    def grid_args(rows, *more):
        Path("g.txt").write_text(rows)
        return "grid", "--config", "base.yaml", "--grid", "g.txt", "--no-report", *more

    return grid_args


@pytest.fixture
def plugin(start):
    """Writes a plugin with the layer `mine`, and returns the arguments that load it."""

    def plugin(*lines):
        Path("layers.py").write_text(PLUGIN.format(step="\n    ".join(lines or ["pass"])))
        return "--plugin", "layers.py"

    return plugin


@pytest.fixture
def runs():
    """Reads the `runs.csv` of a results folder, without the times."""

    def runs(folder="results/base_grid_g"):
        return pd.read_csv(Path(folder, "agg", "runs.csv")).drop(columns="time_s")

    return runs


@pytest.fixture
def tune_args(grid_args):
    def tune_args(rows, *more):
        Path("s.txt").write_text("optim.base_lr lr loguniform(0.001,0.3)\ngnn.dropout d [0,0.3]")
        search = "--space", "s.txt", "--trials", 13, "--repeat", 2, "optim.max_epoch", 12
        return "tune", *grid_args(rows, *more)[1:], *search

    return tune_args


@pytest.fixture
def outcome():
    """Returns every trial and final score of a search."""

    def outcome(out_dir="results"):
        folder = Path(out_dir, "base_tune_g/agg")
        runs = pd.read_csv(folder / "runs.csv")[["id", "status", "val", "test"]]
        return (folder / "trial_splits.csv").read_text(), runs.to_dict()

    return outcome
