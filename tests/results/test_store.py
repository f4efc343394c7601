import errno
import json
import multiprocessing
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from graphgym_ext.errors import InputError
from graphgym_ext.results import Design, Plan, ResultStore, load
from graphgym_ext.results.layout import read_record

GRID = {"head": ["node", "ledf"]}


def stored_ids(folder):
    return sorted(json.loads(path.read_text())["id"] for path in folder.rglob("run.json"))


def finished_ids(folder, plan):
    return {run.id for _, _, run in plan.slots(folder)} & {
        record.id
        for path in folder.rglob("run.json")
        if ".scratch" not in path.parts and (record := read_record(path.parent))
    }


def test_layout_is_graphgyms(tmp_path, grids):
    plan = grids.plan(GRID)
    grids.write(tmp_path, plan)
    design = tmp_path / "base-head=ledf"
    assert yaml.safe_load((design / "config.yaml").read_text()) == plan.designs[1].config
    assert (design / "1/ckpt/best.pt").read_bytes() == grids.WEIGHTS
    for split in ("train", "val", "test"):
        assert len((design / "1" / split / "stats.json").read_text().splitlines()) == 3
        assert (design / "agg" / split / "best.json").exists()
    assert len(list((tmp_path / "agg").glob("*.csv"))) == 10


def test_single_design_lies_in_the_folder(tmp_path, grids):
    grids.write(tmp_path, grids.plan({}, single=True))
    for name in ("config.yaml", "0/run.json", "agg/test/best.json", "agg/runs.csv"):
        assert (tmp_path / name).exists()


def test_only_new_runs_are_trained(tmp_path, grids):
    assert len(grids.write(tmp_path, grids.plan(GRID))) == 4
    assert grids.write(tmp_path, grids.plan(GRID)) == []
    assert len(grids.write(tmp_path, grids.plan(GRID, repeat=3))) == 2
    assert len(grids.write(tmp_path, grids.plan({"head": ["a", "node", "ledf"]}, repeat=3))) == 3
    assert not (tmp_path / "superseded").exists()


def test_renamed_designs_keep_their_runs(tmp_path, grids):
    plan = grids.plan(GRID)
    grids.write(tmp_path, plan)
    for design in plan.designs:
        design.name += "-lr=0.01"
    assert grids.write(tmp_path, plan) == []
    assert (tmp_path / "base-head=ledf-lr=0.01/config.yaml").exists()
    assert not (tmp_path / "base-head=ledf").exists()
    assert not (tmp_path / "superseded").exists()


@pytest.mark.parametrize("single", [False, True])
def test_changed_config_neither_reuses_nor_deletes(tmp_path, grids, single):
    old, new = (grids.plan({"head": ["node"]}, single=single, lr=lr) for lr in (0.1, 0.2))
    first = grids.write(tmp_path, old)
    assert finished_ids(tmp_path, new) == set()
    second = grids.write(tmp_path, new, lambda *_: {"test": (0.1, 0.1, 0.1)})
    assert stored_ids(tmp_path) == sorted(first + second)
    assert list(load(tmp_path)["test"]) == [0.1, 0.1]
    (shelf,) = (tmp_path / "superseded").iterdir()
    assert list(load(shelf)["test"]) == [0.6, 0.6]

    assert finished_ids(tmp_path, old) == set(first)
    assert grids.write(tmp_path, old) == []
    assert stored_ids(tmp_path) == sorted(first + second)
    config = old.folder(tmp_path, old.designs[0]) / "config.yaml"
    assert yaml.safe_load(config.read_text())["lr"] == 0.1


def test_stock_results_and_other_files_are_kept(tmp_path, grids):
    grids.write_stock(tmp_path, [0.3, 0.4], 0.35)
    (tmp_path / "notes.txt").write_text("mine")
    grids.write(tmp_path, grids.plan({}, single=True))
    (shelf,) = (tmp_path / "superseded").iterdir()
    assert list(load(shelf)["test"]) == [0.35]
    assert (tmp_path / "notes.txt").exists()


def test_failed_runs_are_retried_and_diverged_ones_are_not(tmp_path, grids):
    plan = grids.plan({"head": ["node"]})
    grids.write(tmp_path, plan, lambda _, r: {"status": ["failed", "diverged"][r]})
    assert grids.write(tmp_path, plan) == [plan.designs[0].runs[0].id]
    assert list(load(tmp_path)["status"]) == ["ok", "diverged"]


def test_designs_that_compute_the_same_share_runs(tmp_path, grids):
    assert len(grids.write(tmp_path, grids.plan({"sample": ["a", "b"]}))) == 2
    assert grids.write(tmp_path, grids.plan({"sample": ["a", "b", "c"]})) == []
    assert list(load(tmp_path)["status"]) == ["ok"] * 6


def test_shards_share_a_folder_and_other_plans_are_refused(tmp_path, grids):
    plan = grids.plan(GRID, repeat=1)
    with ResultStore(tmp_path) as first, ResultStore(tmp_path) as second:
        first.adopt(plan)
        second.adopt(plan)
        with pytest.raises(InputError, match="Another command"):
            ResultStore(tmp_path).adopt(grids.plan(GRID, lr=0.5))
        a, b = plan.designs
        first.write(grids.result(a, a.runs[0]))
        assert first.aggregate() == {"ok": 1, "missing": 1}
        second.write(grids.result(a, a.runs[0], status="failed"))
        second.write(grids.result(b, b.runs[0]))
        assert second.aggregate() == {"ok": 2}


@pytest.mark.parametrize("name", ["stats.json", "run.json", "best.pt"])
def test_full_disk_leaves_no_partial_run(tmp_path, grids, monkeypatch, name):
    write_bytes = Path.write_bytes

    def fill_up(path, data):
        if path.name != name:
            return write_bytes(path, data)
        write_bytes(path, data[:3])
        raise OSError(errno.ENOSPC, "No space left on device")

    grids.write(tmp_path, grids.plan(GRID, repeat=1))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_up)
        grids.write(tmp_path, grids.plan(GRID))
    assert len(list(tmp_path.rglob("run.json"))) == 2
    assert len(grids.write(tmp_path, grids.plan(GRID))) == 2


def test_kills_lose_no_finished_run(tmp_path, grids):
    plans = [grids.plan({"head": list("abc")}, repeat=4, lr=lr) for lr in (0.1, 0.2)]

    def alternate():
        while True:
            for plan in plans:
                grids.write(tmp_path, plan)

    clock, seen = random.Random(0), set()
    for _ in range(20):
        process = multiprocessing.get_context("fork").Process(target=alternate)
        process.start()
        time.sleep(clock.uniform(0.005, 0.08))
        process.kill()
        process.join()
        assert process.exitcode == -9
        finished = set().union(*(finished_ids(tmp_path, plan) for plan in plans))
        assert finished >= seen
        seen = finished
    for plan in plans:
        assert seen.isdisjoint(grids.write(tmp_path, plan))
        assert list(load(tmp_path)["test"]) == [0.6] * 12
    assert not list((tmp_path / ".scratch").glob("writer-*"))


def test_truncated_record_is_trained_again(tmp_path, grids):
    grids.write(tmp_path, grids.plan(GRID))
    (tmp_path / "base-head=node/0/run.json").write_bytes(b"")
    assert len(grids.write(tmp_path, grids.plan(GRID))) == 1


@pytest.mark.parametrize("name", ["agg", "../up", "a/b", ".."])
def test_unsafe_design_names_are_refused(name):
    with pytest.raises(InputError, match="folder"):
        Plan([Design(name, {}, {}, [])])


def test_import_is_light():
    code = "import sys, graphgym_ext.results; print({'torch', 'pandas', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_run_is_on_the_disk_before_it_gets_its_name(tmp_path, grids, monkeypatch):
    flushed = []
    monkeypatch.setattr("graphgym_ext.results.layout.flush", flushed.append)
    grids.write(tmp_path, grids.plan({}, repeat=1, single=True))
    drafts = [path.name for path in flushed if ".scratch" in path.parts]
    assert {path.name for path in (tmp_path / "0").rglob("*")} <= set(drafts)
    assert flushed[-1] == tmp_path
