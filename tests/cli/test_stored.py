"""Stored results stay true: through edits, power cuts, other commands and other machines."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from graphgym_ext.report import Study, compare
from graphgym_ext.results import load

FORMAT_1 = Path(__file__).parents[1] / "format_1"
FOLDER = Path("results/base_grid_g")
MINE = "gnn.layer_type layer [gcnconv,mine]\n"


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Python would take a file that is edited within a second for unchanged."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def trained(done):
    assert done.code == 0, done.err
    return int(found[1]) if (found := re.search(r"Training (\d+) run", done.out)) else 0


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("sys.path.insert(0, 'lib')\nfrom helper import GAIN", "pass"),
        ("sys.path.insert(0, 'lib')", "from helper import GAIN"),
        ("", "sys.path.insert(0, 'lib'); from helper import GAIN"),
        ("", "import runpy; GAIN = runpy.run_path('lib/helper.py')['GAIN']"),
    ],
)
def test_editing_an_imported_module_retrains_its_designs(command, grid_args, plugin, top, inside):
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("GAIN = 1")
    args = grid_args(MINE, *plugin(inside, "batch.x = batch.x * GAIN"))
    edit("layers.py", "import torch\n", f"import sys, torch\n{top}\n")
    assert [trained(command(*args)) for _ in range(2)] == [2, 0]
    edit("lib/helper.py", "1", "2")
    assert trained(command(*args)) == 1
    assert (FOLDER / "code/helper.py").read_text() == "GAIN = 2"


def test_editing_a_layer_retrains_only_the_designs_that_use_it(command, grid_args, plugin):
    args = grid_args("gnn.layer_type layer [gcnconv,mine,other]", *plugin())
    other = "@register_layer('other')\nclass Other(Mine):\n    gain = 1\n"
    Path("layers.py").write_text(Path("layers.py").read_text() + other)
    assert trained(command(*args)) == 3
    edit("layers.py", "gain = 1", "gain = 2")
    assert trained(command(*args)) == 1
    edit("layers.py", "self.lin(batch.x)", "self.lin(batch.x).tanh()")
    assert trained(command(*args)) == 2
    assert trained(command(*grid_args("gnn.layer_type layer [gcnconv]"))) == 0


@pytest.mark.parametrize(
    ("pattern", "keep", "again"),
    [
        ("results/*/*mlp/0/val/stats.json", 0, 1),
        ("results/*/*mlp/0/train/stats.json", 0.5, 1),
        ("results/*/*mlp/0/test/stats.json", 0, 1),
        ("results/*/*mlp/0/ckpt/best.pt", 0, 1),
        ("results/*/*mlp/0/ckpt/best.pt", 0.5, 1),
        ("results/*/*mlp/0/run.json", 0, 1),
        ("results/*/*mlp/0/predictions.npz", 0, 1),
        ("results/*/*/agg/summary.json", 0, 0),
        ("results/*/*/agg/test/*", 0, 0),
        ("results/*/plan.json", 0, 0),
        ("results/*/*/config.yaml", 0, 0),
        ("datasets/cache/*.pt", 0, 0),
    ],
)
def test_what_a_power_cut_damaged_is_made_again(command, grid_args, runs, pattern, keep, again):
    args = grid_args("model.type m [mlp,gcn]", "gnn.layer_type", "generalconv", "gnn.head", "ledf")
    command(*args)
    before, damaged = runs(), list(Path().glob(pattern))
    assert damaged
    for path in damaged:
        os.truncate(path, int(keep * path.stat().st_size))
    if again:
        assert list(load(FOLDER)["status"]) == ["missing", "ok"]
        refused = command("predict", FOLDER / "base-m=mlp/0", "--out", "p.csv")
        assert "Traceback" not in refused.err
    done = command(*args)
    assert trained(done) == done.out.count("1 damaged run") == again
    assert runs().equals(before) and len(pd.read_csv(FOLDER / "agg/test_best.csv")) == 2
    assert all(path.stat().st_size for path in damaged)


def test_deleting_weights_to_save_space_retrains_nothing(command, grid_args):
    args = grid_args("gnn.dropout d [0]")
    command(*args)
    shutil.rmtree(FOLDER / "base-d=0.0/0/ckpt")
    assert trained(command(*args)) == 0


def test_runs_that_are_set_aside_are_announced_with_the_way_back(command):
    command("train", "--cfg", "base.yaml", "seed", 0)
    out = command("train", "--cfg", "base.yaml", "seed", 1).out
    (shelf,) = Path("results/base/superseded").iterdir()
    assert f"Moved 1 run that this study does not ask for to {shelf}" in out
    way_back = shlex.split(re.search(r"graphgym-ext (train .*)", out)[1])
    assert trained(command(*way_back)) == 0
    assert list(load("results/base")["seed"]) == [0]


@pytest.mark.parametrize("change", [("optim.base_lr", 0.1), ("--repeat", 2)])
def test_no_table_outlives_the_runs_that_it_shows(command, grid_args, change):
    args = grid_args("gnn.dropout d [0,0.5]")
    command(*(word for word in args if word != "--no-report"))
    (FOLDER / "report/tables/mine.tex").touch()
    command(*args)
    assert (FOLDER / "report/tables/results.tex").exists()
    command(*args, *change)
    assert [path.name for path in FOLDER.glob("report*/*/*")] == ["mine.tex"]
    assert not (FOLDER / "report.html").exists()


def test_a_colleague_reruns_every_design_from_the_folder_alone(command, grid_args, plugin, runs):
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("GAIN = 3")
    args = grid_args(MINE, *plugin("batch.x = batch.x * cfg.lab.gain * GAIN"), "--repeat", 2)
    header = """import sys, torch
sys.path.insert(0, 'lib')
from helper import GAIN
from graphgym_ext.plugin.keys import Key, declare
declare(Key('lab.gain', 2.0, 'A key.'))
"""
    edit("layers.py", "import torch\n", header)
    command(*(word for word in args if word != "--no-report"))
    expected = runs().set_index("id")
    shutil.rmtree("lib")
    Path("layers.py").unlink()

    assert command("train", "--cfg", FOLDER / "base-layer=gcnconv/config.yaml").code == 0
    assert command("predict", FOLDER / "base-layer=gcnconv/0", "--out", "p.csv").code == 0
    refused = command("predict", FOLDER / "base-layer=mine/0", "--out", "p.csv")
    assert refused.code == 2 and f"--plugin {FOLDER}/code/layers" in refused.err
    commands = re.findall(r'"command":("[^"]*")', (FOLDER / "report.html").read_text())
    for text in commands:
        assert command(*shlex.split(json.loads(text))[1:]).code == 0
    rerun = pd.concat(map(load, Path("rerun").glob("*/*/config"))).set_index("id")
    assert len(rerun) == 4
    pd.testing.assert_frame_equal(
        rerun.loc[expected.index, ["val", "test"]], expected[["val", "test"]]
    )


def test_unlike_versions_are_not_pooled_unremarked(command, grid_args):
    args = grid_args("gnn.dropout d [0]", "--repeat", 2)
    assert "runs come from" not in command(*args).out
    path = FOLDER / "base-d=0.0/0/run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"versions": record["versions"] | {"torch": "1.0"}}))
    assert "runs come from torch 1.0 and 2." in command(*args).out
    command("report", FOLDER)
    assert "runs come from torch 1.0 and 2." in (FOLDER / "report.html").read_text()


class TestFormat1:
    """The folders in tests/format_1 were written by commit 5c6df32."""

    GRID = "grid --config nodes.yaml --grid rows.txt --plugin scaled.py --no-report".split()  # noqa: SIM905
    NODES = Path("stored/nodes_grid_rows")

    @pytest.fixture(autouse=True)
    def copy(self, start):
        shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)

    def again(self, command, repeat=2, conventions=1):
        keys = ("out_dir", "stored", "dataset.conventions", conventions)
        return trained(command(*self.GRID, "--repeat", repeat, *keys))

    def test_todays_defaults_retrain_the_users_files_and_lose_nothing(self, command):
        assert [self.again(command, conventions=number) for number in (2, 1, 2)] == [6, 0, 0]

    def test_it_loads_and_reports_the_same(self, command):
        assert command("aggregate", "--dir", self.NODES).code == 0
        expected = pd.read_csv("expected/runs.csv")
        assert pd.read_csv(self.NODES / "agg/runs.csv")[list(expected)].equals(expected)
        assert command("report", self.NODES).code == 0
        found = (self.NODES / "report/tables/results.csv").read_text()
        assert found == Path("expected/results.csv").read_text()

    @pytest.mark.parametrize("name", ["layer=gcnconv-head=ledf", "layer=scaled", "graphs"])
    def test_it_predicts_the_same(self, command, name):
        run = "stored/graphs/0" if name == "graphs" else self.NODES / f"nodes-{name}/1"
        done = command("predict", run, "--plugin", "scaled.py", "--out", "p.csv")
        assert done.code == 0 and "changed" not in done.out and "reported" not in done.out
        expected = pd.read_csv(f"expected/{name}.csv")
        pd.testing.assert_frame_equal(pd.read_csv("p.csv")[: len(expected)], expected, atol=1e-5)

    def test_its_commands_train_only_what_is_new(self, command):
        stored = {path: path.read_bytes() for path in Path("stored").rglob("run.json")}
        assert trained(command("train", "--cfg", "graphs.yaml", "out_dir", "stored")) == 0
        assert [self.again(command, repeat) for repeat in (2, 3, 3, 1, 2)] == [0, 3, 0, 0, 0]
        assert all(path.read_bytes() == content for path, content in stored.items())

    def test_an_edit_since_then_retrains_only_its_designs(self, command):
        edit("scaled.py", ".tanh()", ".sin()")
        assert self.again(command) == 2


class TestSeveralFolders:
    def test_they_report_as_the_one_grid_would(self, command, grid_args):
        for name, row in [
            ("a", "gnn.layer_type layer [gcnconv,sageconv]"),
            ("b", "gnn.layer_type conv [gcnconv,ginconv]"),
            ("all", "gnn.layer_type layer [gcnconv,sageconv,ginconv]"),
        ]:
            command(*grid_args(row, "--repeat", 3, "name_tag", name))
        parts, whole = [f"{FOLDER}-a", f"{FOLDER}-b"], f"{FOLDER}-all"
        assert command("report", *parts).code == command("report", whole).code == 0
        tables = [
            Path(f, "report/tables/results.md").read_text() for f in ("results/combined", whole)
        ]
        assert tables[0] == tables[1]
        found = [[(c.value, c.difference, c.p) for c in compare(Study(f))] for f in (parts, whole)]
        assert found[0] == found[1] and len(found[0]) == 2
        assert list(Study(parts).board["n"]) == [3] * 3

    def test_lone_designs_are_told_apart_by_folder_and_seeds_are_pooled(self, command):
        for name, keys in [("a", ()), ("b", ("gnn.head", "ledf")), ("c", ("seed", 2))]:
            command("train", "--cfg", "base.yaml", "--repeat", 2, "name_tag", name, *keys)
        study = Study(["results/base-a", "results/base-b"])
        assert [(c.value, c.baseline, c.n) for c in compare(study)] == [("base-b", "base-a", 2)]
        assert study.notes == ["On CSBM, the folders differ in gnn.head."]
        assert list(Study(["results/base-a", "results/base-c"]).board["n"]) == [4]

    @pytest.mark.parametrize(
        ("keys", "cause"), [(("dataset.val_size", 12), "dataset.val_size"), ((), "the data")]
    )
    def test_splits_that_do_not_pair_are_refused(self, command, keys, cause):
        shutil.copytree(FORMAT_1 / "own", "own")
        own = "train", "--cfg", "base.yaml", "dataset.format", "files", "dataset.name", "own"
        command(*own, "name_tag", "a")
        if not keys:
            edit("own/nodes.csv", ",free", ",gratis")
        command(*own, "name_tag", "b", *keys)
        done = command("report", "results/base-a", "results/base-b")
        assert done.code == 2 and f"they differ in {cause}" in done.err
