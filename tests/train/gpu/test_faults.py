"""What goes wrong on a card, and on no CPU."""

import gc
import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch_geometric.graphgym import register

from graphgym_ext import study
from graphgym_ext.ops import fused
from graphgym_ext.runner.cohorts import build_cohort
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train import loop, resume
from graphgym_ext.train.capture import Captures
from graphgym_ext.train.spec import UnsafeError
from graphgym_ext.train.tape import kernels

SMALL = {"gnn__layer_type": "gcnconv", "gnn__batchnorm": False, "gnn__l2norm": False}
CSBM = {"dataset.name": "CSBM", "csbm.nodes": 40, "optim.max_epoch": 2, "tensorboard_agg": False}


def apart(runs):
    return [replace(run, id=f"run{number}") for number, run in enumerate(runs)]


def paths(results):
    return {result.record.path or result.record.error for result in results}


@pytest.fixture
def captures(card):
    """Yields a function that captures and runs steps, and the state that they change."""
    with card() as machine, torch.cuda.stream(torch.cuda.Stream()):
        state = {"value": torch.ones(3, device="cuda")}
        made = Captures(state, torch.ones(1, device="cuda"))
        made.machine = machine
        yield made


class TestTheStandIn:
    """It must catch what it claims to."""

    def test_mixed_devices_races_and_waits(self, card):
        with card(problems=("host", "writing", "capturing")) as machine:
            x = torch.ones(2, device="cuda")
            with pytest.raises(RuntimeError, match="card and of the host"):
                x + torch.ones(2)
            with torch.cuda.stream(torch.cuda.Stream()):
                x + 1
                (graph := torch.cuda.CUDAGraph()).capture_begin(1, "thread_local")
                with pytest.raises(RuntimeError, match="capturing"):
                    x.tolist()
        assert len(set(machine.problems)) == 3 and graph.invalid

    def test_freed_memory_and_unordered_sums(self, card):
        with card(problems=("freed",)), torch.cuda.stream(torch.cuda.Stream()):
            x, index = (
                torch.randn(999).to("cuda"),
                torch.zeros(999, dtype=torch.long, device="cuda"),
            )
            assert len({float(x.new_zeros(1).index_add(0, index, x)) for _ in range(9)}) > 1
            (graph := torch.cuda.CUDAGraph()).capture_begin(1, "thread_local")
            x + 1
            graph.capture_end()
            del x
            with pytest.raises(RuntimeError, match="freed memory"):
                graph.replay()


def test_a_capture_keeps_alive_what_it_reads(captures):
    cache = {"step": torch.full((3,), 2.0, device="cuda")}
    captures.run("key", lambda: captures.state["value"].add_(cache["step"]).sum())
    cache.clear()
    captures.run("key", None)
    assert captures.state["value"].tolist() == [5, 5, 5]


def test_a_link_task_builds_its_operator_once(specs):
    [run] = specs("nodes", dataset__task="link_pred", **SMALL)
    feed = build_cohort([run], "captured", torch.device("meta")).feed
    assert feed.training.shared["edge_index"] is feed.evaluation.shared["edge_index"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_run_resumes_in_another_cohort(device, specs, card, same_curves, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", (0, 1e9))
    keys = SMALL | {"train__path": "stacked", "train__ckpt_period": 3}
    keys |= {"model__type": "gcnii", "gnn__layer_type": "generalconv"}
    runs = apart([specs("nodes", optim__weight_decay=decay, **keys)[0] for decay in (0.01, 0.2)])
    with card():
        unbroken = list(train_runs(runs, device, tmp_path))
        same_curves(list(train_runs(runs[:1], device, tmp_path)), unbroken[:1], 1e-4)


def test_a_checkpoint_of_the_first_release_is_never_read(tmp_path):
    state = {
        "captured": True,
        "done": 3,
        "learner": {"weights": torch.ones(5)},
        "format_version": 1,
    }
    torch.save(state, tmp_path / "run.pt")
    assert resume.load(tmp_path, "run") is None


def test_finished_cohorts_leave_their_memory_to_later_ones(specs, card):
    keys = SMALL | {"optim__max_epoch": 1, "gnn__dim_inner": 64}
    runs = apart([r for m in range(14) for r in specs("nodes", optim__momentum=m / 20, **keys)])
    gc.disable()  # Nothing may wait for a collection.
    try:
        with card() as machine:
            list(train_runs(runs[:1], "cuda"))
        with card(memory=5 * machine.peak) as small:
            assert paths(train_runs(runs, "cuda")) == {"captured"} and not small.refusals
    finally:
        gc.enable()


def test_cached_memory_counts_as_free_when_cohorts_are_sized(specs, card):
    with card(memory=2**24):
        torch.empty(2**22 - 2**12, device="cuda")
        assert paths(train_runs(specs("nodes", 3, optim__max_epoch=1), "cuda")) == {"stacked"}


def test_a_best_score_that_starts_infinite_may_be_rounded(captures):
    best, noise = captures.state["value"].fill_(-torch.inf), torch.zeros(1, device="cuda")

    def step():
        return best.copy_(0.7 + noise + 1e-7 * bool(captures.machine.capture)).new_ones(())

    captures.run("key", step)
    assert best.isfinite().all()


def test_one_unlucky_check_is_tried_again(captures, monkeypatch):
    graph, replays = type(torch.cuda.CUDAGraph()), iter(range(99))
    value, replay = captures.state["value"], graph.replay
    monkeypatch.setattr(graph, "replay", lambda g: (replay(g), next(replays) or value.add_(9)))
    captures.run("key", lambda: value.add_(1).sum())
    assert value.tolist() == [2, 2, 2]


def test_a_replay_that_is_nan_is_refused(captures):
    def step():
        return captures.state["value"].add_(torch.nan if captures.machine.capture else 1).sum()

    with pytest.raises(UnsafeError, match="replay differs"):
        captures.run("key", step)


def test_on_a_cpu_the_faster_kernels_are_checked_too(monkeypatch):
    wrong = {"mul": kernels.Kernel(lambda x, y: x * y * 5)}
    monkeypatch.setattr(kernels, "_faster_kernel", lambda call, constants: wrong.get(call.name))
    value = torch.ones(3)
    Captures({"value": value}, torch.ones(1)).run("key", lambda: value.add_(value * value).sum())
    assert value.tolist() == [2, 2, 2]


def test_runs_that_fit_alone_wait_for_the_other_lanes(specs, card):
    keys = SMALL | {"optim__max_epoch": 3, "gnn__dim_inner": 64}
    runs = apart([r for m in range(6) for r in specs("nodes", optim__momentum=m / 20, **keys)])
    with card() as machine:
        list(train_runs(runs[:1], "cuda"))
    with card(memory=int(1.3 * machine.peak)) as small:
        assert paths(train_runs(runs, "cuda")) == {"captured"} and small.refusals


def test_two_cards_get_a_worker_each_though_counting_them_starts_cuda(card, tmp_path):
    rows = {"gnn.layer_type": ["gcnconv", "sageconv"]}
    with card(cards=2) as machine:
        done = study.grid(CSBM | {"out_dir": str(tmp_path)}, rows, 2, report=False, quiet=True)
    records = [json.loads(path.read_text()) for path in done.folder.glob("*/*/run.json")]
    assert machine.started_in is None and {record["path"] for record in records} == {"stacked"}
    assert sorted(record["device"] for record in records) == [f"stand-in {n}" for n in (0, 0, 1, 1)]


def test_time_is_the_devices_and_the_report_says_when_it_is_shared(card, tmp_path):
    rows, config = {"gnn.dim_inner": [4, 8]}, CSBM | {"out_dir": str(tmp_path)}
    with card() as machine:
        done = study.grid(config, rows, workers=0, quiet=True)
    seconds, launches = done.runs["time_s"].sum(), machine.launches.total()
    assert (
        0.4 * launches <= round(1000 * seconds, 6) <= launches and round(1000 * seconds, 6) % 1 == 0
    )
    assert "The times do not compare" in (done.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "unsafe",
    [
        lambda x: x.clone().index_put_((x > 0,), x.sum()),
        lambda x: x.cpu(),
        lambda x: x.clone().copy_(HOST),
        lambda x: x[HOST.long()],
        lambda x: HOST[0].mul_(1),
    ],
    ids=["mask", "cpu", "copy", "index", "counter"],
)
def test_what_would_break_a_capture_is_refused_before_it(captures, unsafe):
    with pytest.raises(UnsafeError, match="the step"):
        captures.run("key", lambda: (unsafe(captures.state["value"]), captures.rate + 0)[1])
    assert not captures.machine.captures


HOST = torch.zeros(3)


class Waits(torch.nn.Module):
    """Breaks a capture with no operator that could give it away."""

    def __init__(self, layer_config, **kwargs):
        super().__init__()
        self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)
        Path(f"{os.getpid()}.pid").touch()

    def forward(self, batch):
        if batch.x.is_cuda:
            torch.cuda.current_stream().synchronize()
        batch.x = self.lin(batch.x)
        return batch


def test_a_worker_whose_capture_broke_is_replaced(card, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(register.layer_dict, "waits", Waits)
    with card():
        done = study.grid(
            CSBM, {"gnn.layer_type": ["waits", "gcnconv"]}, 2, report=False, quiet=True
        )
    assert done.runs["path"].tolist() == ["plain", "plain", "stacked", "stacked"]
    assert len(list(tmp_path.glob("*.pid"))) > 1


def test_the_record_names_the_kernels_and_why_any_is_not_used(specs, card, monkeypatch):
    def kernels():
        with card():
            return next(
                train_runs(specs("nodes", optim__max_epoch=1, **SMALL), "cuda")
            ).record.kernels

    assert kernels()["sparse_product"] == "triton"
    monkeypatch.setattr(fused.Kernel, "agrees", lambda *_: False)
    with pytest.warns(UserWarning, match="Doing without"):
        assert kernels()["sparse_product"] == "it gave a wrong result"


class TestLessWork:
    def test_stacked_batches_are_hardly_padded(self, specs, card):
        keys = {"dataset__format": "PyG", "dataset__name": "DigitGraphs", "optim__max_epoch": 200}
        with card():
            feed = build_cohort(
                specs("graphs", 10, **keys), "stacked", torch.device("cuda", 0)
            ).feed
            padded = sum(shape.rows[0] for shape in feed.plan(0))
        assert padded < 1.07 * feed.store.axes[0].sizes[feed.runs[0].split.train].sum()

    def test_aligned_batches_are_the_same_batches(self, specs):
        orders = []
        for order in ("aligned", "shuffled"):
            runs = specs("graphs", 2, train__batch_order=order, train__batch_size=4)
            feed = build_cohort(runs, "stacked", torch.device("cpu")).feed
            feed.plan(3)
            orders.append(feed.order[1].tolist())
        assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])

    def test_evaluation_in_another_order_gives_the_same_scores(
        self, specs, same_curves, monkeypatch
    ):
        monkeypatch.setattr("graphgym_ext.train.mini_batch._EVALUATION_NODES", (1, 1))
        runs = partial(specs, "graphs", 2, train__batch_size=5, optim__optimizer="sgd")
        same_curves(*(list(train_runs(runs(train__path=p), "cpu")) for p in ("stacked", "plain")))

    @pytest.mark.parametrize("data", ["nodes", "graphs"])
    def test_stopped_runs_leave_their_cohort(self, data, specs, curves, float64, monkeypatch):
        def runs(path):
            keys = SMALL | {"train__path": path, "optim__max_epoch": 30, "gnn__dropout": 0.2}
            return [specs(data, 3, train__patience=n, **keys)[n] for n in (1, 2, 0)]

        expected = {r.record.id: r for r in train_runs(runs("plain"), "cpu")}
        sizes, epoch = [], loop.Cohort._epoch
        monkeypatch.setattr(
            loop.Cohort, "_epoch", lambda c, n: (sizes.append(len(c.runs)), epoch(c, n))
        )
        for result in train_runs(runs("stacked"), "cpu"):
            torch.testing.assert_close(curves(result), curves(expected.pop(result.record.id)))
        assert not expected and len(sizes) == 30 and (sizes[0], sizes[-1]) == (3, 1)

    @pytest.mark.parametrize("data", ["nodes", "graphs"])
    def test_cohorts_of_one_shape_share_their_captures(
        self, data, specs, card, same_curves, monkeypatch
    ):
        monkeypatch.setattr("graphgym_ext.train.lanes.STREAMS", 1)
        monkeypatch.setattr("graphgym_ext.runner.runs._LARGEST_COHORT", 2)
        keys = {"optim__optimizer": "sgd", "optim__max_epoch": 2, "train__batch_size": 64}
        keys |= {"gnn__dropout": 0.2, "optim__clip_grad_norm": True}
        runs = apart(
            [
                specs(
                    data,
                    7,
                    optim__base_lr=0.01 * n,
                    optim__weight_decay=0.1 * n,
                    optim__clip_grad_norm_value=0.3 * n,
                    **keys,
                )[n]
                for n in range(1, 7)
            ]
        )
        with card() as machine:
            found = list(train_runs(runs, "cuda"))
        assert machine.captures == 1 + 3  # One training step, and each cohort's evaluation.
        same_curves(found, [next(train_runs([run], "cpu")) for run in runs])


def test_a_search_stacks_its_splits_and_agrees_with_the_cpu(card, tmp_path, monkeypatch):
    config = CSBM | {"optim.max_epoch": 12, "optim.optimizer": "sgd", "metric_best": "loss"}
    sizes, train = [], loop.Cohort.train
    monkeypatch.setattr(
        loop.Cohort, "train", lambda c, *a: sizes.append(len(c.runs)) or train(c, *a)
    )

    def trials(accelerator):
        keys = config | {"out_dir": str(tmp_path / accelerator), "accelerator": accelerator}
        space, options = {"optim.base_lr": "loguniform(0.01,0.3)"}, {"report": False, "quiet": True}
        return study.tune(keys, None, space, 4, 2, workers=0, **options).trials

    expected = trials("cpu")
    with card():
        found = trials("cuda")
    assert max(sizes) == 8 and found["wins"].equals(expected["wins"])
    assert found["val"].tolist() == pytest.approx(expected["val"].tolist(), rel=1e-3)
