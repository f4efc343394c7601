"""Users' data as it comes, trained through the Python interface in this process."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from graphgym_ext import study
from graphgym_ext.cli import main


class Tables:
    """Three classes that show in the features, and edges that mean nothing."""

    def __init__(self, count=300, signal=1.0, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.y = rng.integers(3, size=count)
        self.x = (
            rng.normal(size=(count, 6)) + signal * (np.arange(6) % 3 == self.y[:, None])
        ).round(3)
        self.nodes = pd.DataFrame(self.x).add_prefix("f")
        self.nodes.insert(0, "id", [f"u{i}" for i in range(count)])
        self.nodes.insert(1, "label", np.array(["free", "plus", "pro"])[self.y])
        self.ends = rng.integers(count, size=(2, 3 * count))
        self.edges = self.links(*self.ends)
        self.parts = np.repeat(
            ["train", "val", "test"], [count - count // 5 * 2, *[count // 5] * 2]
        )

    def links(self, source, target):
        ids = self.nodes["id"].to_numpy()
        return pd.DataFrame({"source": ids[source], "target": ids[target]})

    def save(self, name="own", nodes=None, edges=None):
        Path(name).mkdir(exist_ok=True)
        (self.nodes if nodes is None else nodes).to_csv(f"{name}/nodes.csv", index=False)
        (self.edges if edges is None else edges).to_csv(f"{name}/edges.csv", index=False)
        return name


class Run:
    """A finished design, by its first run."""

    def __init__(self, done, said):
        self.done, self.said, self.folder = done, said, done.folder
        self.record = json.loads((done.folder / "0/run.json").read_text())
        assert self.record["status"] == "ok", self.record["error"]
        self.test = done.runs["test"].mean()
        self.sizes = self.record["split_sizes"]

    def curves(self, *parts):
        logs = [
            self.folder / "0" / part / "stats.json" for part in parts or ("train", "val", "test")
        ]
        frames = [pd.read_json(log, lines=True, precise_float=True) for log in logs]
        return pd.concat(frames, axis=1).drop(columns=["eta", "time_iter"], errors="ignore")

    @property
    def table(self):
        return self.done.trained(seed=0).predict()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tables():
    return Tables


@pytest.fixture
def train(capsys):
    """Trains on files, or on `data`. Keys have `__` for a dot, and are those of a command line."""
    numbers = iter(range(10**6))

    def train(name=None, epochs=3, repeat=1, config=None, data=None, **keys):
        keys = {key.replace("__", "."): value for key, value in keys.items()}
        base = {"accelerator": "cpu", "optim.max_epoch": epochs, "tensorboard_agg": False}
        base |= {"dataset.format": "files", "dataset.name": str(name)} if name else {}
        capsys.readouterr()
        done = study.grid(
            config or {"round": 8},
            repeat=repeat,
            data=data,
            name=f"run{next(numbers)}",
            overrides=base | keys,
            workers=0,
            report=False,
        )
        return Run(done, capsys.readouterr().out)

    return train


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit code and all that it printed."""

    def cli(*words):
        capsys.readouterr()
        return main(words), "".join(capsys.readouterr())

    return cli
