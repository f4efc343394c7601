"""No run leaves its fast path in silence."""

from pathlib import Path

import pytest

from graphgym_ext.train.stack import StackedLearner

MINE = "gnn.layer_type layer [gcnconv,mine]\n"


def break_fast_paths():
    StackedLearner.keep = lambda *_: [][1]


def test_the_command_names_the_designs_that_left_the_fast_path(command, grid_args, plugin):
    out = command(*grid_args(MINE, *plugin())).out
    assert "1 design (base-layer=mine) took the slower plain path, as it has side effects." in out
    assert "slower" not in command(*grid_args(MINE, *plugin(), "train.path", "plain")).out


def test_an_unexpected_exception_on_a_fast_path_is_shown(command, grid_args, runs):
    done = command(*grid_args("gnn.dropout d [0,0.5]"), before=break_fast_paths)
    assert list(runs()["path"]) == ["plain"] * 2
    assert done.out.count("Traceback") == done.out.count("IndexError") == 1


@pytest.mark.parametrize("path", ["captured", "stacked"])
def test_a_chosen_path_is_not_swapped(command, grid_args, plugin, runs, path):
    refused = command(*grid_args(MINE, *plugin(), "train.path", path))
    assert refused.code == 2 and f"train.path is {path}, but it has side effects" in refused.err
    assert not Path("results").exists()

    args = grid_args("gnn.dropout d [0]", "train.path", path, "--repeat", 3)
    done = command(*args, before=break_fast_paths)
    assert done.code == 1 and "IndexError" in done.err
    assert list(runs()["status"]) == ["failed"] * 3
    assert command(*args).code == 0
    assert list(runs()["path"]) == [path] * 3
