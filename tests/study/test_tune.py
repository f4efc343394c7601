"""`study.tune`, and watching it train."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch_geometric.graphgym import cfg

from graphgym_ext import study
from graphgym_ext.config import identity
from graphgym_ext.config.reading import read_yaml
from graphgym_ext.data.builtin import CSBM
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import keys
from graphgym_ext.runner import runs
from graphgym_ext.train import loop

BASE = {"accelerator": "cpu", "optim.max_epoch": 20, "gnn.layer_type": "gcnconv", "round": 8}
NAMED = BASE | {"dataset.name": "CSBM", "csbm.nodes": 90, "csbm.features": 8, "csbm.classes": 3}
SPACE = {"optim.base_lr lr": "loguniform(1e-3, 0.3)", "gnn.dropout": ["uniform(0,0.5)"]}
LAYERS = {"gnn.layer_type layer": ["gcnconv", "sageconv"]}
QUICK = {"workers": 0, "report": False, "quiet": True}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(config=NAMED, rows=None, space=SPACE, trials=4, repeat=1, data=None, **options):
    return study.tune(config, rows, space, trials, repeat, data, **QUICK | options)


def searched(capsys, config, rows=None, space=None, **options):
    """Returns each cell's ranges, as a dry run prints them."""
    tune(config, rows, space, dry_run=True, quiet=False, **options)
    cells = capsys.readouterr().out.split(" searches:")[1:]
    return [dict(line.split() for line in c.splitlines() if line.startswith("  ")) for c in cells]


def test_cells_get_equal_trials_and_only_winners_are_runs():
    seen = []
    done = tune(rows=LAYERS, trials=7, repeat=3, report=True, on_epoch=seen.append)
    trials = pd.read_csv(done.folder / "agg/trials.csv")
    assert (
        trials.groupby("layer").size().tolist() == [7, 7] and trials["lr"].between(1e-3, 0.3).all()
    )
    assert trials.groupby("layer")["wins"].sum().tolist() == [3, 3] and len(done.trials) == 14
    assert done.runs["seed"].tolist() == [0, 1, 2] * 2 and set(done.runs["status"]) == {"ok"}
    assert {"test/accuracy" in e.figures for e in seen if e.trial is not None} == {False}
    assert {"test/accuracy" in e.figures for e in seen if e.trial is None} == {True}
    assert set(Counter((e.design, e.repeat, e.trial, e.epoch) for e in seen).values()) == {1}

    splits = pd.read_csv(done.folder / "agg/trial_splits.csv")
    assert splits["epochs"].sum() == sum(e.trial is not None for e in seen) < 0.6 * 42 * 20
    for (design, index), own in splits.groupby(["design", "split_index"]):
        [winner] = own[own["wins"] == 1].itertuples()
        assert winner.val == own.query("status == 'complete'")["val"].max()
        record = json.loads((done.folder / design / str(index) / "run.json").read_text())
        config = read_yaml(done.folder / f"winners/{design}-split{index}.yaml")
        assert record["config"]["optim"]["base_lr"] == config["optim"]["base_lr"] == winner.lr
        assert config["dataset"]["split_index"] == index
    page = (done.folder / "report.html").read_text()
    assert "Score against budget" in page and "Charts are missing" not in page
    assert done.trained(layer="sageconv", seed=2).predict().shape[0] == 90


def test_a_winners_config_gives_its_runs():
    done = tune(NAMED | {"dataset.split_index": 1}, repeat=2)
    again = study.grid(next(done.folder.glob("winners/*.yaml")), repeat=2, **QUICK)
    assert again.runs[["id", "val", "test"]].equals(done.runs[["id", "val", "test"]])


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"train.path": "plain", "optim.scheduler": "step", "optim.steps": [7]},
        {"train.path": "stacked", "train.enable_ckpt": False, "train.eval_period": 3},
        {"dataset.name": "DigitGraphs", "dataset.split": [0.02, 0.02, 0.02]},
        {"dataset.task": "link_pred"},
        {"train.patience": 2, "metric_best": "loss"},
    ],
    ids=["captured", "plain", "stacked", "graphs", "links", "patience"],
)
def test_a_paused_trial_is_an_unbroken_run_on_a_seed_of_its_own(more, monkeypatch):
    specs, build = {}, runs.build_cohort
    monkeypatch.setattr(
        runs, "build_cohort", lambda s, *a: specs.update({x.id: x for x in s}) or build(s, *a)
    )
    done = tune(NAMED | more, trials=3)
    winner = done.trials.query("wins == 1").iloc[0]
    trials = [spec for spec in specs.values() if spec.until]
    assert len({spec.seed for spec in trials} - set(done.runs["seed"])) == 3
    [spec] = [spec for spec in trials if spec.config["optim"]["base_lr"] == winner["lr"]]
    [whole] = runs.train_runs([runs.RunSpec("whole", spec.config, spec.seed, 0)], "cpu")
    assert (winner["val"], winner["epochs"]) == (
        pytest.approx(whole.record.val),
        whole.record.epochs,
    )


def test_more_trials_continue_a_search_and_no_epoch_is_trained_twice(monkeypatch):
    config, epochs, epoch = NAMED | {"dataset.split_index": 0}, Counter(), loop.Cohort._epoch
    monkeypatch.setattr(identity, "patches", list)  # The growing count would change every id.
    monkeypatch.setattr(
        loop.Cohort, "_epoch", lambda c, n: epochs.update([(c.runs[0].id, n)]) or epoch(c, n)
    )
    for trials in (5, 14, 24):
        done = tune(config, trials=trials)
    assert not tune(config, trials=24).new and set(epochs.values()) == {1}
    assert not list(done.folder.glob(".scratch/*.pt"))
    pd.testing.assert_frame_equal(done.trials, tune(config, trials=24, name="at_once").trials)


def graph(labels):
    data = CSBM(nodes=len(labels), features=16, classes=2).sample()
    data.x, data.y = torch.randn(data.x.shape, generator=torch.Generator().manual_seed(0)), labels
    return data


def test_a_splits_test_labels_change_neither_its_trials_nor_its_winner():
    """Each fold's test items are the others' validation and training items."""
    labels = torch.randint(2, (90,), generator=torch.Generator().manual_seed(0))
    config = BASE | {"dataset.split_mode": "cv-kfold-3"}
    first = tune(config, trials=14, repeat=3, data=graph(labels), name="first")
    tested = np.load(first.folder / "0/predictions.npz")["test_item"].astype(int)
    labels[tested] ^= 1
    second = tune(config, trials=14, repeat=3, data=graph(labels), name="second")
    before, after = (pd.read_csv(d.folder / "agg/trial_splits.csv") for d in (first, second))
    pd.testing.assert_frame_equal(*(t.query("split_index == 0") for t in (before, after)))
    assert not before["val"].equals(after["val"])
    assert first.runs["test"][0] == pytest.approx(1 - second.runs["test"][0])


@pytest.mark.parametrize(
    "mode", ["standard", "random", "per-class", "cv-kfold-3", "cv-stratifiedkfold-3"]
)
def test_on_random_labels_the_tuned_score_is_chance(mode):
    data = graph(torch.randint(2, (900,), generator=torch.Generator().manual_seed(1)))
    if mode == "standard":
        data.train_mask, data.val_mask = torch.arange(900) < 60, torch.arange(900) // 30 == 2
        data.test_mask = torch.arange(900) >= 90
    config = BASE | {"optim.max_epoch": 6, "dataset.split_mode": mode, "dataset.val_size": 30}
    config |= {"dataset.test_size": 0} | (
        {"dataset.split": [0.2, 0.05, 0.75]} if mode == "random" else {}
    )
    done = tune(config, trials=8, repeat=3, data=data)
    assert abs(done.runs["test"].mean() - 0.5) < 0.045
    assert pd.read_csv(done.folder / "agg/trial_splits.csv").query("wins == 1")["val"].mean() > 0.5


class TestRanges:
    def test_a_cell_searches_what_it_reads(self, capsys):
        config = {key: value for key, value in NAMED.items() if key != "gnn.layer_type"}
        rows = [{"gnn.head": ["node", "ledf"]}, {"model.type": ["appnp"], "gnn.dropout": [0.1]}]
        plain, ledf, appnp = map(set, searched(capsys, config, rows))
        assert plain == {
            *("gnn.layers_mp", "gnn.dim_inner", "gnn.batchnorm", "gnn.l2norm", "gnn.dropout"),
            *("optim.base_lr", "optim.weight_decay"),
        }
        assert ledf - plain == {"ledf.q1", "ledf.q2", "ledf.depth", "ledf.epsilon", "dtps.k"}
        assert appnp - plain == {
            "appnp.steps",
            "appnp.alpha",
            "backbone.input_dropout",
            "backbone.residual",
            "backbone.classifier",
        }
        assert "gnn.dropout" not in appnp and not Path("results").exists()

    def test_graph_tasks_and_budgets(self, capsys):
        config = BASE | {"dataset.name": "DigitGraphs", "model.budget": 9000}
        gcn, adc = searched(capsys, config, {"gnn.stage_type": ["stack", "adc"]})
        assert gcn["train.batch_size"] == "[32,64,128]" and "gnn.dim_inner" not in gcn
        assert adc.keys() - gcn.keys() == {
            "dcc.prototypes",
            "dcc.temperature",
            "dcc.iterations",
            "dcc.tau",
        }

    def test_a_key_that_only_another_searched_value_reads(self, capsys):
        space = {"gnn.head": ["node", "ledf"], "ledf.q1": "int(1,3)", "dcc.tau": "uniform(0,1)"}
        assert list(searched(capsys, NAMED, None, space)[0]) == ["gnn.head", "ledf.q1"]

    def test_values_that_a_cell_refuses_are_left_out(self, capsys):
        rows, space = {"gnn.layer_type": ["gcnconv", "dccconv"]}, {"gnn.dim_inner": [12, 6, 8]}
        assert [c["gnn.dim_inner"] for c in searched(capsys, NAMED, rows, space)] == [
            "[6,8,12]",
            "[8,12]",
        ]

    def test_an_ablation_is_not_tuned_away(self, capsys):
        presets = {
            "presets": {"part": {"full": {"gnn.dropout": 0.5}, "without": {"gnn.dropout": 0}}}
        }
        cells = searched(capsys, NAMED | presets, {"preset.part": ["full", "without"]})
        assert ["gnn.dropout" in cell for cell in cells] == [False, False]

    def test_a_users_key_that_acts_late(self, capsys, monkeypatch):
        class Late(torch.nn.Linear):
            def __init__(self, in_channels, out_channels):
                super().__init__(in_channels, out_channels)
                self.calls = 0

            def forward(self, x):
                self.calls += 1
                return super().forward(x) * (cfg.late.gain if self.calls > 5 else 1)

        monkeypatch.setitem(
            keys.KEYS, "late.gain", keys.Key("late.gain", 1.0, "", search="uniform(1,2)")
        )
        theirs, ours = searched(capsys, NAMED, {"gnn.layer_type": ["gcnconv", Late]})
        assert ours["late.gain"] == "uniform(1,2)" and "late.gain" not in theirs

    @pytest.mark.parametrize(
        "text",
        [
            "optim.base_lr lr loguniform(1e-3,0.1)\ngnn.layers_mp l int(1,3)",
            "\ufeffoptim.base_lr\tlr\t[LogUniform( 0.001, .1 )]  # wide\r\n"
            "\r\ngnn.layers_mp: int(1, 3)\r\n",
        ],
    )
    def test_a_space_file(self, capsys, text):
        Path("space.txt").write_bytes(text.encode())
        expected = {"optim.base_lr": "loguniform(0.001,0.1)", "gnn.layers_mp": "int(1,3)"}
        assert searched(capsys, NAMED, None, "space.txt") == [expected]

    @pytest.mark.parametrize(
        ("row", "cause"),
        [
            (
                "optim.base_lr lr loguniform(0,1)",
                "line 1: optim.base_lr: loguniform must start above 0",
            ),
            ("optim.base_lr lr uniform(1,0.1)", "low end"),
            ("optim.base_lr lr uniform(0,001,0,1)", "two ends"),
            ("optim.base_lr lr lognorm(0.1,1)", "Did you mean loguniform"),
            ("gnn.layers_mp l uniform(1,3)", r"Write int\(1,3\)"),
            ("gnn.dropout d uniform(0,2)", "at most 1"),
            ("gnn.act a int(1,3)", "gnn.act cannot be"),
            ("seed s int(1,9)", "cannot be searched"),
            ("dataset.split_index s [0,1]", "cannot be searched"),
            ("gnn.layer_type layer [gcnconv,ginconv]", "both the grid and the space"),
            ("gnn.dropout layer [0,0.5]", "both have the alias"),
            ("gnn.dropout a [0,0.5]\n\ngnn.dropout b [0.1]", "searched twice"),
            ("ledf.q1 q int(1,3)", "nothing to tune"),
        ],
    )
    def test_refusals(self, row, cause):
        Path("space.txt").write_text(row)
        with pytest.raises(InputError, match=cause):
            tune(rows=LAYERS, space="space.txt")
        assert not Path("results").exists()

    def test_a_grid_takes_no_range(self):
        with pytest.raises(InputError, match="tune --space"):
            study.grid(NAMED, SPACE)


def test_trials_that_diverge_or_clash_are_counted_and_never_win():
    config = NAMED | {"gnn.layer_type": "dccconv", "gnn.dim_inner": 12, "optim.optimizer": "sgd"}
    config |= {"gnn.batchnorm": False, "gnn.l2norm": False}
    space = {"optim.base_lr": [0.01, 1e30], "dcc.heads": [3, 4], "gnn.dim_inner": [8, 12]}
    done = tune(config, space=space, trials=12)
    trials = done.trials
    clash = (trials["heads"] == 3) & (trials["dim_inner"] == 8)
    assert clash.any() and (trials["status"] == "failed").equals(clash)
    assert (trials["status"] == "diverged").equals(~clash & (trials["base_lr"] > 1))
    assert done.statuses == {"ok": 1} and "of 12 failed or diverged" in repr(done)


def test_a_budget_holds_for_every_trial():
    done = tune(NAMED | {"model.budget": 3000}, space={"gnn.layers_mp": "int(2,4)"})
    assert (
        done.trials["params"].between(3000, 3300).all() and done.trials["layers_mp"].nunique() > 1
    )


def test_a_winner_at_the_end_of_its_range_is_flagged():
    done = tune(space={"optim.base_lr": [1e-7, 1e-6, 1e-2]}, trials=6)
    assert "base_lr is at the high end of [1e-07,1e-06,0.01]" in repr(done)


class TestWatching:
    def test_the_callback_gets_the_stored_curves(self):
        seen = []
        config = NAMED | {"train.eval_period": 5, "train.path": "stacked"}
        done = study.grid(config, repeat=2, on_epoch=seen.append, **QUICK | {"workers": 2})
        stored = pd.read_json(done.folder / "1/val/stats.json", lines=True)
        found = {
            e.epoch: e.figures["val/loss"] for e in seen if e.repeat and "val/loss" in e.figures
        }
        assert len(seen) == 40 and list(found) == stored["epoch"].tolist()
        assert list(found.values()) == pytest.approx(stored["loss"].tolist())

    def test_tensorboard_has_curves_before_a_run_ends(self, monkeypatch):
        monkeypatch.setattr(runs, "_PROGRESS_SECONDS", 0)
        steps = {}

        def look(epoch):
            found = EventAccumulator("results/study/live/study/0").Reload()
            steps[epoch.epoch] = [event.step for event in found.Scalars("val/accuracy")]

        study.grid(NAMED | {"optim.max_epoch": 4}, on_epoch=look, **QUICK)
        assert steps == {epoch: list(range(epoch + 1)) for epoch in range(4)}

    def test_wandb_offline(self):
        wandb = pytest.importorskip("wandb")
        try:
            done = tune(NAMED | {"wandb.use": True, "wandb.project": "mine"}, trials=2)
        finally:
            wandb.teardown()
        logs = [path.read_bytes() for path in done.folder.glob("live/wandb/offline-run-*/*.wandb")]
        assert len(logs) == 2 and all(b"mine" in log for log in logs)
        assert sorted(log.count(b"test/accuracy") >= 20 for log in logs) == [False, True]
