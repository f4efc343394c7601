import json

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from graphgym_ext.results import ResultStore
from graphgym_ext.results.aggregate import write_events

CURVES = [
    {"val": (0.2, 0.9, 0.5, 0.6), "test": (0.1, 0.4, 0.7, 1.0)},
    {"val": (0.2, 0.3, 0.8), "test": (0.1, 0.2, 0.6)},  # Stopped early.
]


def table(folder, name):
    return pd.read_csv(folder / "agg" / f"{name}.csv")


def scalars(folder, tag):
    return {e.step: e.value for e in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_validation_chooses_every_epoch(tmp_path, grids):
    grids.write(tmp_path, grids.plan({"head": ["node"]}), lambda _, r: CURVES[r])
    best = table(tmp_path, "test_best").iloc[0]
    assert (best["accuracy"], best["accuracy_std"]) == (0.5, 0.1)
    assert list(best.index[:7]) == [
        *("head", "epoch", "loss", "loss_std", "params", "time_iter", "time_iter_std")
    ]
    assert table(tmp_path, "test")["accuracy"].item() == 0.8
    assert table(tmp_path, "val_bestepoch")["accuracy"].item() == 0.7
    lines = (tmp_path / "base-head=node/agg/test/stats.json").read_text().splitlines()
    assert [json.loads(line)["accuracy"] for line in lines] == [0.1, 0.3, 0.65, 0.8]


def test_bestepoch_ignores_the_peak_of_the_test_curve(tmp_path, grids):
    grids.write(tmp_path, grids.plan({"head": ["node"]}))
    row = table(tmp_path, "test_bestepoch").iloc[0]
    assert (row["epoch"], row["accuracy"]) == (1, 0.6)


def test_errors_are_minimised(tmp_path, grids):
    grids.write(tmp_path, grids.plan({}), lambda *_: {"metric": "mae", "higher_is_better": False})
    assert table(tmp_path, "test_best")["mae"].item() == 0.4
    assert table(tmp_path, "test_bestepoch")["mae"].item() == 0.4


def test_bad_runs_are_counted_and_not_averaged(tmp_path, grids):
    outcomes = [{}, {"status": "diverged", "test": (0, 0, 0)}, {"status": "failed"}, None]
    grids.write(tmp_path, grids.plan({}, repeat=4), lambda _, r: outcomes[r])
    row = table(tmp_path, "test_best").iloc[0]
    assert (row["accuracy"], row["runs"], row["runs_planned"]) == (0.6, 1, 4)
    runs = table(tmp_path, "runs")
    assert list(runs["status"]) == ["ok", "diverged", "failed", "missing"]
    assert runs["test"].count() == 1


def test_summaries_follow_new_runs(tmp_path, grids):
    for repeat, expected in [(1, 0.4), (2, 0.5), (1, 0.4)]:
        grids.write(tmp_path, grids.plan({}, repeat), lambda _, r: CURVES[r])
        assert table(tmp_path, "test_best")["accuracy"].item() == expected


def test_aliases_survive_in_tables(tmp_path, grids):
    grid = {"epoch": [200], "metric": ["x"], "dataset": ["Texas"], "act": ["=1+1"], "d": [-1]}
    grids.write(tmp_path, grids.plan(grid, repeat=1))
    best, run = table(tmp_path, "test_best").iloc[0], table(tmp_path, "runs").iloc[0]
    assert (best["epoch"], best["measured_epoch"]) == (200, 1)
    assert (run["metric"], run["grid_metric"], run["dataset"]) == ("accuracy", "x", "Texas")
    assert (run["act"], run["d"]) == ("'=1+1", -1)


def test_two_way_split_and_undefined_metric(tmp_path, grids):
    grids.write(tmp_path, grids.plan({}), lambda *_: {"test": (), "logged": {"auc": float("nan")}})
    assert not (tmp_path / "agg/test.csv").exists()
    assert table(tmp_path, "train_best")["auc"].isna().all()


def test_stock_folder_gains_test_tables(tmp_path, grids):
    for number, test in enumerate([0.5, 0.7]):
        grids.write_stock(tmp_path / "my-base-lr=1e-05-l=2", [0.1, 0.8, 0.3], test, number=number)
    assert ResultStore(tmp_path).aggregate() == {"ok": 2}
    row = table(tmp_path, "test_best").iloc[0]
    assert (row["lr"], row["l"], row["accuracy"], row["epoch"]) == (1e-5, 2, 0.6, 3)
    assert table(tmp_path, "val_best")["accuracy"].item() == 0.8


@pytest.mark.parametrize("each_run", [False, True])
def test_tensorboard_follows_the_keys(tmp_path, grids, each_run):
    plan = grids.plan({}, single=True, tensorboard_agg=not each_run, tensorboard_each_run=each_run)
    grids.write(tmp_path, plan, lambda _, r: CURVES[r])
    assert len(list(tmp_path.rglob("events.out.tfevents.*"))) == (6 if each_run else 3)
    folder, expected = ("1", [0.1, 0.2, 0.6]) if each_run else ("agg", [0.1, 0.3, 0.65, 0.8])
    found = scalars(tmp_path / folder / "test", "accuracy")
    assert found == pytest.approx(dict(enumerate(expected)))


def test_tensorboard_reads_large_steps_and_long_tags(tmp_path):
    steps, tags = np.array([0, 127, 128, 70_000]), ["é" * 100, "loss"]
    values = np.arange(8.0).reshape(4, 2)
    write_events(tmp_path, steps, tags, values)
    for tag, column in zip(tags, values.T, strict=True):
        assert scalars(tmp_path, tag) == dict(zip(steps, column, strict=True))
