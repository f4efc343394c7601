from pathlib import Path

import pandas as pd
import pytest

ROWS = "gnn.layer_type layer [mine,gcnconv]\n"


@pytest.fixture
def expected(command, tune_args, outcome, plugin):
    assert command(*tune_args(ROWS, *plugin()), "--workers", 0, "out_dir", "whole").code == 0
    return outcome("whole")


def test_workers_and_shards_change_nothing(command, start, tune_args, outcome, plugin, expected):
    args = tune_args(ROWS, *plugin())
    assert command(*args, "--workers", 3).code == 0 and outcome() == expected

    assert command(*args, "--shard", "1/3", "out_dir", "parts").code == 0
    statuses = pd.read_csv("parts/base_tune_g/agg/runs.csv")["status"].tolist()
    assert statuses == ["missing", "ok", "missing", "missing"]
    others = [start(*args, "--shard", f"{part}/3", "out_dir", "parts") for part in (2, 3)]
    assert [other.wait().code for other in others] == [0, 0], others[0].err + others[1].err
    assert outcome("parts") == expected and not Path("parts/base_tune_g/superseded").exists()


def test_a_killed_search_resumes(command, start, tune_args, outcome, plugin, expected):
    args = tune_args(ROWS, *plugin())
    running, journal = start(*args), Path("results/base_tune_g/trials")
    running.until(lambda: sum(len(p.read_bytes().splitlines()) for p in journal.glob("*")) > 25)
    running.process.kill()
    running.wait()
    with next(journal.iterdir()).open("ab") as file:
        file.write(b'{"format_version":2,"id":"cut sh')
    assert command(*args).code == 0 and outcome() == expected
    assert "Searching" not in command(*args).out


def test_a_dry_run_gives_the_cost(command, tune_args):
    done = command(*tune_args("gnn.act act [relu,elu]"), "--dry-run")
    # On each split: 12 + 1 trials to epoch 5, 4 + 1 to the same, 2 + 1 to 6, and 1 + 1 to 12.
    assert f"at most {2 * 2 * (13 * 5 + 3 * 1 + 2 * 6)} epochs" in done.out
    assert not Path("results").exists()
