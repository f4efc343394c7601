import os
import signal

import psutil
import pytest

from graphgym_ext.errors import InputError
from graphgym_ext.study.executor import Lost
from graphgym_ext.study.local import Forked, devices, local_executor


def obey(task, site):
    """Each item says what its worker should do."""
    for key, order in task.items():
        if order == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if order == "crash":
            os._exit(7)
        if order == "refuse":
            raise InputError("no such node")
        site.progress(2)
        yield key, (os.getpid(), site.device)


def run(executor, *tasks):
    epochs = []
    with executor:
        pairs = list(executor.map(obey, tasks, epochs.append))
    assert sorted(key for key, _ in pairs) == sorted(key for task in tasks for key in task)
    return dict(pairs), sum(epochs)


def test_workers_are_reused_and_none_is_left():
    results, epochs = run(Forked(["cpu"], 2), *({key: "work"} for key in range(9)))
    pids = {pid for pid, _ in results.values()}
    assert len(pids) == 2
    assert epochs == 18
    assert not any(map(psutil.pid_exists, pids))


def test_workers_spread_over_the_gpus():
    results, _ = run(Forked(["cuda:0", "cuda:1"], 4), *({key: "work"} for key in range(4)))
    assert sorted(device for _, device in results.values()) == ["cuda:0"] * 2 + ["cuda:1"] * 2


def test_only_the_key_that_kills_its_worker_is_lost():
    task = dict.fromkeys(range(12), "work") | {3: "die", 8: "crash"}
    results, _ = run(Forked(["cpu"], 2), task)
    lost = {key: result.reason for key, result in results.items() if isinstance(result, Lost)}
    assert set(lost) == {3, 8}
    assert "out of memory" in lost[3]
    assert "exit code 7" in lost[8]


def test_a_worker_that_dies_while_idle_costs_nothing():
    with Forked(["cpu"], 1) as executor:
        [(_, (pid, _))] = executor.map(obey, [{0: "work"}], lambda _: None)
        os.kill(pid, signal.SIGKILL)
        [(_, (other, _))] = executor.map(obey, [{1: "work"}], lambda _: None)
    assert other != pid


def needs_the_machine(task, site):
    for key, others in task.items():
        if key == "big" and len(psutil.Process().parent().children()) > others + 1:
            os.kill(os.getpid(), signal.SIGKILL)
        yield key, "done"


def test_the_last_attempt_has_the_machine_to_itself():
    others = len(psutil.Process().children())
    with Forked(["cpu"], 2) as executor:
        tasks = [{"small": others}, {"big": others}]
        results = dict(executor.map(needs_the_machine, tasks, lambda _: None))
    assert results == {"small": "done", "big": "done"}


def test_the_users_errors_reach_the_parent():
    with pytest.raises(InputError, match="no such node"):
        run(Forked(["cpu"], 1), {0: "refuse"})


def test_zero_workers_means_this_process():
    results, epochs = run(local_executor("cpu", 0, 1), {0: "work"})
    assert (results, epochs) == ({0: (os.getpid(), "cpu")}, 2)


def test_devices():
    assert devices("auto", 2) == devices("cuda", 2) == ["cuda:0", "cuda:1"]
    assert (devices("cuda:1", 2), devices("cpu", 2)) == (["cuda:1"], ["cpu"])
    assert devices("auto", 0) == ["cpu"]
    with pytest.raises(InputError, match="sees 0 GPUs"):
        devices("cuda", 0)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_one_worker_for_each_usable_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert local_executor("cpu", None, 1).workers == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert local_executor("cpu", None, len(cores)).workers == 1
