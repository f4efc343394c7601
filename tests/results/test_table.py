import json
import shutil
from pathlib import Path

import pytest
from scipy import stats

from graphgym_ext.errors import InputError
from graphgym_ext.results import ResultStore, leaderboard, load

VERSION_1 = Path(__file__).parent / "version_1"


def test_ranked_on_validation_and_reported_on_test(tmp_path, grids):
    tests = [0.60, 0.64, 0.71]

    def outcome(aliases, r):
        good = aliases["head"] == "b"
        return {"val": (0.9 if good else 0.8,), "test": (tests[r] if good else 0.99,)}

    grids.write(tmp_path, grids.plan({"dataset": ["Texas", "Cora"], "head": "ab"}, 3), outcome)
    board = leaderboard(load(tmp_path))
    assert list(board["problem"]) == ["Texas", "Texas", "Cora", "Cora"]
    assert list(board["choices"]) == ["head=b", "head=a"] * 2
    top = board.iloc[0]
    interval = stats.ttest_1samp(tests, 0).confidence_interval()
    assert top["test"] + top["test_ci"] == pytest.approx(interval.high)
    assert (top["test_std"], top["n"]) == (pytest.approx(stats.tstd(tests)), 3)


def test_interval_on_folds_has_the_corrected_variance(tmp_path, grids):
    tests = [0.6, 0.7, 0.8]
    folds = [{"val": (0.5,), "test": (test,), "split_scheme": "kfold"} for test in tests]
    grids.write(tmp_path, grids.plan({}, 3), lambda _, r: folds[r])
    expected = 4.302653 * 0.1 * (1 / 3 + 10 / 90) ** 0.5
    assert leaderboard(load(tmp_path))["test_ci"].item() == pytest.approx(expected)


def test_errors_rank_upwards_and_incomplete_designs_last(tmp_path, grids):
    def outcome(aliases, r):
        status = "diverged" if r and aliases["error"] == 1 else "ok"
        return {"val": (aliases["error"],), "higher_is_better": False, "status": status}

    grids.write(tmp_path, grids.plan({"error": [3, 1, 2]}), outcome)
    board = leaderboard(load(tmp_path))
    assert list(board["val"]) == [2, 3, 1]
    assert list(board["diverged"]) == [0, 0, 1]


def test_grid_with_no_finished_run(tmp_path, grids):
    grids.write(tmp_path, grids.plan({"head": "ab"}), lambda *_: None)
    assert list(leaderboard(load(tmp_path))["missing"]) == [2, 2]


def test_different_problems_on_one_dataset_are_kept_apart(tmp_path, grids):
    plan = grids.plan({"dataset": ["CSBM"], "h": [0.1, 0.9], "head": "ab"})
    for design in plan.designs:
        design.config["csbm"] = {"homophily": design.aliases["h"], "nodes": 100}
    grids.write(tmp_path, plan)
    runs = load(tmp_path)
    assert set(runs["problem"]) == {"CSBM (homophily=0.1)", "CSBM (homophily=0.9)"}
    assert set(runs["choices"]) == {"head=a", "head=b"}


def test_swept_folds_are_repeats_of_one_design(tmp_path, grids):
    plan = grids.plan({"fold": [0, 1, 2], "head": "ab"}, repeat=1)
    for design in plan.designs:
        design.config["dataset"]["split_index"] = design.aliases["fold"]
    grids.write(tmp_path, plan, lambda a, _: {"split_scheme": "kfold", "split_index": a["fold"]})
    assert list(leaderboard(load(tmp_path))["n"]) == [3, 3]


def test_folder_of_single_designs(tmp_path, grids):
    for layers in (2, 4):
        grids.write(tmp_path / f"a-b-l_mp={layers}", grids.plan({}, single=True, l=layers))
    assert list(load(tmp_path)["l_mp"]) == [2, 2, 4, 4]


def test_stock_runs(tmp_path, grids):
    design = tmp_path / "base-dataset=ogbg-molhiv-act=relu"
    grids.write_stock(design, [0.5, 0.2, 0.3], 0.25, "mae", number=0)
    grids.write_stock(design, [float("nan")] * 3, 0.25, "mae", number=1)
    grids.write_stock(design, [0.5], 0.25, "mae", number=2, max_epoch=3)
    with (design / "2/val/stats.json").open("a") as file:
        file.write('{"epoch": 1, "lo')
    runs = load(tmp_path)
    assert list(runs["status"]) == ["ok", "diverged", "missing"]
    first = runs.iloc[0]
    assert (first["best_epoch"], first["val"], first["test"]) == (1, 0.2, 0.25)
    assert (first["grid_dataset"], first["act"]) == ("ogbg-molhiv", "relu")
    with pytest.raises(InputError, match="Did you mean mae"):
        ResultStore(tmp_path).aggregate("mea")


def test_wrong_folders_are_refused(tmp_path, grids):
    with pytest.raises(InputError, match="not a folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no results"):
        load(tmp_path)
    grids.write(tmp_path / "grid", grids.plan({"head": "ab"}))
    with pytest.raises(InputError, match="whole grids"):
        load(tmp_path)


def test_version_1_still_opens(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "old")
    assert ResultStore(folder).aggregate() == {"ok": 1, "missing": 1}
    run = load(folder).iloc[0]
    assert (run["head"], run["val"], run["test"], run["best_epoch"]) == ("node", 0.7, 0.6, 1)


@pytest.mark.parametrize("name", ["plan.json", "base-head=node/0/run.json"])
def test_later_versions_are_refused(tmp_path, name):
    path = shutil.copytree(VERSION_1, tmp_path / "new") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load(tmp_path / "new")
