import errno
import json
import os
import random
import resource
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from graphgym_ext.train import loop

ROWS = "gnn.layer_type layer [gcnconv,sageconv]\ngnn.head head [node,ledf]\n"
MINE = "gnn.layer_type layer [gcnconv,mine]\n"


def contents(out_dir):
    """Returns all that the finished runs computed: each epoch's numbers, and the weights."""
    found = {}
    for record in Path(out_dir).glob("base_grid_g/base-*/*/run.json"):
        run = record.parent
        rows = [
            {
                key: value
                for key, value in json.loads(line).items()
                if key not in ("eta", "time_iter")
            }
            for split in ("train", "val", "test")
            for line in (run / split / "stats.json").read_text().splitlines()
        ]
        weights = torch.load(run / "ckpt/best.pt", weights_only=True)["model_state"]
        found[run.parent.name, run.name] = rows, {k: v.tolist() for k, v in weights.items()}
    return found


def test_twenty_random_kills_change_nothing(start, command, grid_args, runs, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", (0, 120))  # Even these short runs resume.
    args = grid_args(ROWS, "--repeat", 4, "optim.max_epoch", 60, "train.ckpt_period", 7)
    began = time.monotonic()
    assert command(*args, "out_dir", "unbroken", "--workers", 1).code == 0
    seconds, expected = time.monotonic() - began, contents("unbroken")
    assert len(expected) == 16

    def check_finished(folder):
        assert command(*args, "out_dir", folder).code == 0
        assert contents(folder) == expected
        assert runs(f"{folder}/base_grid_g").equals(runs("unbroken/base_grid_g"))

    rng, kills, lap, partial = random.Random(0), Counter(), 0, 0
    while kills.total() < 20:
        folder = f"lap{lap}"
        running = start(*args, "out_dir", folder, "--workers", 2)
        time.sleep(rng.uniform(0.02, 0.3) * seconds)
        victim = min(["parent", "worker", "everyone", "ctrl-c"], key=kills.__getitem__)
        workers = [pid for pid in running.group() if pid != running.pid]
        with suppress(ProcessLookupError):
            if victim == "worker" and workers:
                os.kill(rng.choice(workers), signal.SIGKILL)
                time.sleep(rng.uniform(0, 0.1) * seconds)
            if victim in ("parent", "worker"):
                os.kill(running.pid, signal.SIGKILL)
            else:
                os.killpg(running.pid, signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL)
        running.wait()
        found = contents(folder)
        assert all(run == expected[key] for key, run in found.items())
        kills[victim] += running.code != 0
        seconds *= 1 if running.code else 0.5  # The first run may have been slow.
        partial += 0 < len(found) < len(expected)
        if len(found) == len(expected):
            check_finished(folder)
            lap += 1
    check_finished(f"lap{lap}")
    assert partial, "no kill fell in the middle of a grid"


def test_a_killed_worker_is_replaced_and_its_run_resumes(command, grid_args, plugin):
    args = plugin(
        "with open('steps', 'a') as log: log.write('.')",
        "if Path('steps').stat().st_size == 15: time.sleep(1)  # Quick runs skip checkpoints.",
        "if Path('steps').stat().st_size == 26: os.kill(os.getpid(), signal.SIGKILL)",
    )
    args += ("optim.max_epoch", 40, "train.ckpt_period", 10, "gnn.layers_mp", 1)
    args = grid_args("gnn.layer_type layer [mine]", *args)
    assert command(*args).code == 0
    assert 26 + 20 <= Path("steps").stat().st_size <= 26 + 22  # Building makes a pass too.
    assert command(*args, "out_dir", "unbroken").code == 0
    assert contents("results") == contents("unbroken") != {}


@pytest.mark.parametrize(
    "send, number, code",
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGKILL, -9),
        (os.kill, signal.SIGTERM, -15),
    ],
)
def test_a_busy_worker_does_not_outlive_the_command(start, grid_args, plugin, send, number, code):
    running = start(*grid_args(MINE, *plugin("Path('busy').touch()", "while True: pass")))
    running.until(Path("busy").exists)
    send(running.pid, number)
    assert running.wait().code == code
    assert "Traceback" not in running.err
    assert ("The same command resumes" in running.err) == (number == signal.SIGINT)


@pytest.mark.parametrize(
    "fault, status, cause",
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "failed", "out of memory"),
        ("torch.empty(2**60, dtype=torch.uint8)", "failed", "allocate"),
        ("raise KeyError('[/oops]')", "failed", "KeyError: '[/oops]'"),
        ("batch.x = batch.x * float('nan')", "diverged", "not finite"),
    ],
)
def test_a_bad_design_is_marked_and_the_rest_finish(
    command, grid_args, plugin, runs, fault, status, cause
):
    args = grid_args(MINE, *plugin(f"if not Path('mended').exists(): {fault}"), "--repeat", 2)
    done = command(*args)
    assert done.code == 1
    assert cause in done.err
    assert f"0 (2 {status})" in done.out
    assert list(runs()["status"]) == ["ok", "ok", status, status]
    assert runs()["val"].isna().tolist() == [False, False, True, True]

    Path("mended").touch()
    again = command(*args)
    assert ("Training 2 runs" in again.out, again.code) == (
        (True, 0) if status == "failed" else (False, 1)
    )


def test_a_model_that_kills_its_builder_fails_alone(command, grid_args, plugin, runs):
    args = grid_args(MINE, *plugin())
    source = Path("layers.py").read_text()
    Path("layers.py").write_text(source.replace("super().__init__()", "os.kill(os.getpid(), 9)"))
    assert command(*args, "--workers", 1).code == 1
    assert list(runs()["status"]) == ["ok", "failed"]


@pytest.mark.parametrize(
    "fault, cause", [("1 / 0", "ZeroDivision"), ("os._exit(5)", "exit code 5")]
)
def test_a_broken_loader_stops_the_grid_at_once(command, grid_args, fault, cause):
    Path("data.py").write_text(
        "import os\nfrom torch_geometric.graphgym import register_loader\n"
        f"register_loader('broken', lambda *args: {fault})"
    )
    done = command(*grid_args(ROWS, "--plugin", "data.py"))
    assert done.code == 2
    assert done.err.count(cause) == 1


def test_data_edited_during_a_grid_is_not_stored_under_the_old_id(command, grid_args, plugin, runs):
    for name, labels in ("old", [0, 1] * 20), ("new", [0, 0, 1, 1] * 10):
        np.savez(name, x=np.eye(40), edge_index=np.array([[0, 1, 2], [1, 2, 3]]), y=labels)
    args = plugin("if Path('new.npz').exists(): os.replace('new.npz', 'old.npz'); os._exit(1)")
    keys = "dataset.format", "files", "dataset.name", "old.npz"
    args = grid_args("gnn.layer_type layer [mine]", *args, *keys)
    assert "other data" in command(*args).err
    assert list(runs()["status"]) == ["failed"]
    assert command(*args).code == 0


def test_a_full_disk_stops_the_grid_and_loses_nothing(command, grid_args):
    def fill_disk():
        # The wide design's checkpoint is larger than this, so its write fails half-way.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))

    assert command(*grid_args("gnn.dim_inner d [8]")).code == 0
    before = contents("results")
    args = grid_args("gnn.dim_inner d [8,256]", "train.ckpt_period", 2)
    done = command(*args, before=fill_disk)
    assert done.code == 3
    assert os.strerror(errno.EFBIG) in done.err
    assert "The same command resumes" in done.err
    assert contents("results") == before
    assert "Training 1 run " in command(*args).out
    assert command(*args, "out_dir", "unbroken").code == 0
    assert contents("results") == contents("unbroken")


def test_two_equal_commands_share_a_folder(start, command, grid_args):
    args = grid_args(ROWS, "--repeat", 3, "train.ckpt_period", 2)
    assert [running.wait().code for running in [start(*args), start(*args)]] == [0, 0]
    assert command(*args, "out_dir", "alone").code == 0
    assert contents("results") == contents("alone")


def test_a_different_command_is_kept_out_of_a_busy_folder(start, command, grid_args, plugin, runs):
    args = plugin("Path('busy').touch()", "while not Path('go').exists(): time.sleep(0.02)")
    first = start(*grid_args(MINE, *args))
    first.until(Path("busy").exists)
    second = command(*grid_args(MINE, *args), "gnn.dropout", 0.5)
    assert second.code == 2
    assert "Another command" in second.err
    Path("go").touch()
    assert first.wait().code == 0
    assert list(runs()["status"]) == ["ok", "ok"]
