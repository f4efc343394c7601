import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROWS = "gnn.layer_type layer [gcnconv,sageconv]\ngnn.dropout drop [0,0.5]\n"


def records(folder="results"):
    return {json.loads(path.read_text())["id"] for path in Path(folder).rglob("run.json")}


def test_a_grid_ends_in_a_ranked_table_and_a_report(command, grid_args, runs):
    done = command(*(word for word in grid_args(ROWS, "--repeat", 2) if word != "--no-report"))
    assert (done.code, done.err) == (0, "")
    assert "4 designs x 2 repeats = 8 runs" in done.out
    assert "on cpu" in done.out
    assert Path("results/base_grid_g/report.html").exists()
    means = runs().groupby(["layer", "drop"])["val"].mean()
    table = done.out[: done.out.index("A constant predictor")]
    shown = [line.split() for line in table.splitlines() if line.startswith("layer=")]
    assert [row[2] for row in shown] == [
        f"{100 * mean:.2f}" for mean in sorted(means, reverse=True)
    ]


def test_a_dry_run_counts_and_touches_nothing(command, grid_args):
    done = command(
        *grid_args(ROWS + "dataset.name data [Cora,TU_MUTAG]", "--dry-run", "--repeat", 5)
    )
    assert done.code == 0
    assert "8 designs x 5 repeats = 40 runs" in done.out
    assert "gcnconv, sageconv" in done.out
    assert sorted(os.listdir()) == ["base.yaml", "g.txt"]


def test_only_what_is_new_is_trained(command, grid_args, runs):
    assert "Training 4 runs" in command(*grid_args(ROWS)).out
    assert "Training" not in command(*grid_args(ROWS)).out
    assert "Training 4 runs" in command(*grid_args(ROWS, "--repeat", 2)).out
    wider = ROWS.replace("0.5", "0.25,0.5").replace("layer [", "conv [")
    assert "Training 4 runs" in command(*grid_args(wider, "--repeat", 2)).out
    assert list(runs()["status"]) == ["ok"] * 12


def test_a_changed_config_neither_reuses_nor_deletes(command, grid_args, runs):
    args = grid_args("gnn.dropout drop [0.5]")
    command(*args)
    old, table = records(), runs()
    assert "Training 1 run " in command(*args, "optim.base_lr", 0.1).out
    assert old < records()
    assert len(runs()) == 1
    assert "Training" not in command(*args).out
    assert runs().equals(table)


def test_scores_depend_on_neither_workers_nor_shards_nor_the_rest(command, start, grid_args, runs):
    args = grid_args(ROWS, "--repeat", 3)
    command(*args, "--workers", 0)
    command(*args, "--workers", 3, "out_dir", "three")
    assert runs("three/base_grid_g").equals(runs())

    first = command(*args, "--shard", "1/3", "out_dir", "shards")
    assert first.code == 0
    assert "4 ok, 8 missing" in first.out
    others = [start(*args, "--shard", part, "out_dir", "shards") for part in ("2/3", "3/3")]
    assert all("Training 4 runs" in running.wait().out for running in others)
    assert runs("shards/base_grid_g").equals(runs())

    command(*args, "gnn.dropout", 0.5, "out_dir", "part")
    scores = ["id", "val", "test", "best_epoch"]
    part = runs()[runs()["drop"] == 0.5].reset_index()
    assert runs("part/base_grid_g")[scores].equals(part[scores])


def test_designs_that_compute_the_same_train_once(command, grid_args, runs):
    assert "Training 1 run " in command(*grid_args("gnn.dropout d [0.2]\n\ngnn.act a [relu]")).out
    assert list(runs()["status"]) == ["ok", "ok"]


@pytest.mark.parametrize(
    "rows, more, cause",
    [
        ("gnn.layer_type l [gcnconv,gcn_conv]", [], "g.txt, line 1: gnn.layer_type"),
        (ROWS, ["gnn.dropuot", "0"], "command line: gnn.dropuot"),
        ("metric_best m [accuracy,acuracy]", [], "acuracy"),
        ("dataset.name d [CSBM,Karatee]", [], "Karate"),
        ("model.budget b [1000,3]", [], "base-b=3: the budget is 3 parameters"),
        (ROWS, ["--repeat", 250_001], "limit of 1,000,000 runs"),
        (ROWS, ["--sample_num", 2], "--sample N"),
        (ROWS, ["--shard", "3/2"], "expected I/N"),
        (ROWS, ["--plugin", "gone.py"], "no such file"),
        (ROWS, ["--plugin", "gone"], "neither a module"),
        (ROWS, ["accelerator", "cuda:99"], "GPUs here"),
    ],
)
def test_bad_input_is_refused_before_anything_trains(command, grid_args, rows, more, cause):
    done = command(*grid_args(rows, *more))
    assert done.code == 2
    assert cause in done.err
    assert "Traceback" not in done.err
    assert not Path("results").exists()


def test_editing_a_plugins_code_retrains_but_a_comment_does_not(command, grid_args, plugin):
    Path("scale.py").write_text("SCALE = 1\n")
    args = grid_args("gnn.layer_type layer [mine]", *plugin("batch.x = batch.x * SCALE"))
    Path("layers.py").write_text("from scale import SCALE\n" + Path("layers.py").read_text())
    assert command(*args).code == 0
    Path("scale.py").write_text("SCALE = 1  # a note\n")
    assert "Training" not in command(*args).out
    Path("scale.py").write_text("SCALE = 20\n")
    assert "Training 1 run " in command(*args).out
    Path("scale.py").write_text("SCALE = 1 / 0\n")
    assert "scale.py, line 1: ZeroDivisionError" in command(*args).err


def test_a_plugin_can_add_keys_and_be_named_as_a_module(command, grid_args, runs):
    Path("lab").mkdir()
    Path("lab/__init__.py").write_text("")
    Path("lab/acts.py").write_text(
        """
import torch
from torch_geometric.graphgym import cfg, register_act, register_config

register_config("lab", lambda cfg: setattr(cfg.gnn, "slope", 0.1))
register_act("leaky", lambda: torch.nn.LeakyReLU(cfg.gnn.slope))
"""
    )
    args = grid_args("gnn.slope s [0,-5]", "--plugin", "lab.acts", "gnn.act", "leaky")
    assert command(*args).code == 0
    first, second = (p.read_text() for p in Path("results").glob("*/base-*/0/val/stats.json"))
    assert json.loads(first.split("\n")[0])["loss"] != json.loads(second.split("\n")[0])["loss"]


def test_a_dumped_config_reruns(command, runs):
    assert (
        command("train", "--cfg", "base.yaml", "--repeat", 2, "seed", 7, "model.budget", 900).code
        == 0
    )
    assert sorted(path.parent.name for path in Path("results/base").glob("*/run.json")) == [
        "7",
        "8",
    ]
    assert yaml.safe_load(Path("results/base/config.yaml").read_text())["seed"] == 7
    assert command("train", "--cfg", "results/base/config.yaml", "--repeat", 2).code == 0
    columns = ["id", "seed", "val", "test", "params"]
    assert runs("results/config")[columns].equals(runs("results/base")[columns])


def test_a_budget_that_is_badly_missed_is_pointed_out(command, grid_args, runs):
    done = command(*grid_args("model.budget b [40,3000]", "optim.max_epoch", 1, "gnn.layers_mp", 1))
    assert f"for 1 design; base-b=40 is at {runs()['params'][0] / 40 - 1:+.0%}" in done.out


def test_a_terminal_gets_a_bar_with_the_time_left(command, grid_args, plugin):
    ours, theirs = pty.openpty()

    def use_terminal():
        os.environ.update(TERM="xterm", COLUMNS="100")
        sys.stderr = os.fdopen(theirs, "w")

    args = grid_args("gnn.layer_type layer [mine]", *plugin("time.sleep(0.1)"))
    assert command(*args, before=use_terminal).code == 0
    os.set_blocking(ours, False)
    assert b"s left" in os.read(ours, 100_000)
    os.close(ours)
    os.close(theirs)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "graphgym_ext", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "grid" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "pandas", "rich"}
