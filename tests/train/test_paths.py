"""Speed must not change answers: every path against the plain one."""

import io

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.runner.cohorts import build_cohort
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train.lanes import Lanes

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
ADC = {"gnn__stage_type": "adc", "gnn__layer_type": "ginconv", "gnn__layers_pre_mp": 1}
DESIGNS = {
    "gcn": ("nodes", {"gnn__layer_type": "gcnconv", "gnn__dropout": 0.4}),
    "gat": ("nodes", {"gnn__layer_type": "gatconv", "gnn__att_heads": 2, "gnn__act": "prelu"}),
    "ledf": ("nodes", {"model__type": "gcn", "gnn__head": "ledf", "backbone__input_dropout": 0.3}),
    "sgd": ("nodes", {"optim__optimizer": "sgd", "optim__first_weight_decay": 0.1}),
    "gin": (
        "graphs",
        {
            "gnn__layer_type": "ginconv",
            "gnn__dropout": 0.2,
            "gnn__act": "elu",
            "gnn__layers_post_mp": 2,
        },
    ),
    "adc": ("graphs", {**ADC, "model__graph_pooling": "sinkhorn", "dcc__assignment": "mincut"}),
    "one_hot": ("one_hot", {"gnn__layer_type": "sageconv", "gnn__stage_type": "skipconcat"}),
    "edges": (
        "multilabel",
        {
            "gnn__layer_type": "gineconv",
            "dataset__edge_encoder": True,
            "dataset__edge_encoder_name": "LinearEdge",
            "model__graph_pooling": "mean",
            "optim__optimizer": "adamW",
            "optim__weight_decay": 0.1,
            "optim__clip_grad_norm": True,
            "optim__clip_grad_norm_value": 0.05,
            "optim__scheduler": "cosine_with_warmup",
            "optim__num_warmup_epochs": 2,
        },
    ),
    "accumulate": (
        "regression",
        {"gnn__agg": "max", "optim__batch_accumulation": 2, "train__eval_period": 2},
    ),
}


def weights(result):
    return torch.load(io.BytesIO(result.checkpoint), weights_only=True)["model_state"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("design", DESIGNS)
def test_every_path_gives_the_plain_curves_and_weights(design, device, train, curves, float64):
    data, keys = DESIGNS[design]
    if design in ("ledf", "adc"):
        # Adam's coupled decay magnifies rounding noise, 500 times a step, in a bias that has no
        # gradient. The other designs check that decay, and these two AdamW's.
        keys = keys | {"optim__optimizer": "adamW", "optim__weight_decay": 0.1}
    plain = train(data, 2, device, train__path="plain", **keys)
    for path, repeats in (("captured", 1), ("stacked", 2)):
        fast = train(data, repeats, device, train__path=path, **keys)
        for expected, result in zip(plain, fast, strict=False):
            assert result.record.path == path, result.record.path_reason
            torch.testing.assert_close(curves(result), curves(expected), rtol=1e-6, atol=1e-7)
            torch.testing.assert_close(weights(result), weights(expected), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("design", ["gcn", "ledf", "gin", "adc"])
def test_stacked_and_plain_steps_agree_in_outputs_and_gradients(design, specs, float64):
    data, keys = DESIGNS[design]
    runs = specs(data, 3, **keys)
    stacked = build_cohort(runs, "stacked", torch.device("cpu"))
    plain = build_cohort(runs[1:2], "plain", torch.device("cpu"))
    for epoch in range(5):
        seen = []
        for cohort, row in ((stacked, 1), (plain, 0)):
            learner = cohort.learner
            learner.start_epoch(epoch, None)
            predictions, logs = cohort.feed.train(learner, cohort.feed.plan(epoch)[0], cohort.step)
            loss = cohort.objective.loss(predictions) + logs.get("aux_loss", 0)
            params = learner.params if cohort is stacked else dict(learner.model.named_parameters())
            grads = torch.autograd.grad(
                loss.sum(), list(params.values()), retain_graph=True, materialize_grads=True
            )
            grads = [grad[row] for grad in grads] if cohort is stacked else grads
            pred = predictions.pred[row][predictions.real[row] > 0]
            seen.append({"pred": pred, **dict(zip(params, grads, strict=True))})
            learner.learn(loss, True)
        torch.testing.assert_close(*seen, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("layer", ["gcnconv", "ginconv", "gatconv", "generalconv", "dccconv"])
def test_one_hot_features_stay_sparse_in_batches(layer, train, curves, float64, monkeypatch):
    keys = {"gnn__layer_type": layer, "optim__weight_decay": 0.0}
    [plain] = train("one_hot", train__path="plain", **keys)
    made, of = [], SparseFeatures.of
    monkeypatch.setattr(SparseFeatures, "of", lambda matrix: made.append(matrix) or of(matrix))
    monkeypatch.setattr(SparseFeatures, "dense", None)
    [fast] = train("one_hot", **keys)
    assert made and fast.record.path == "captured", fast.record.path_reason
    torch.testing.assert_close(curves(fast), curves(plain), rtol=1e-6, atol=1e-7)


def test_a_cohort_mixes_rates_decays_dropouts_and_stopping(specs, curves, float64):
    variants = [
        {"optim__base_lr": 0.1, "gnn__dropout": 0.1, "train__patience": 1},
        {"optim__weight_decay": 0.3, "gnn__dropout": 0.6, "optim__scheduler": "none"},
        {"optim__clip_grad_norm": True, "gnn__dropout": 0.3, "optim__first_weight_decay": 0.0},
    ]

    def results(path):
        runs = [specs("nodes", train__path=path, optim__max_epoch=9, **k)[0] for k in variants]
        return list(train_runs(runs, "cpu"))

    stacked = results("stacked")
    assert [result.record.path for result in stacked] == ["stacked"] * 3
    assert stacked[0].record.epochs < stacked[1].record.epochs == 9
    for result, expected in zip(stacked, results("plain"), strict=True):
        torch.testing.assert_close(curves(result), curves(expected), rtol=1e-6, atol=1e-7)


def test_one_runs_nan_stays_in_that_run(specs, curves):
    def neighbour_of(rate):
        keys = {"train__path": "stacked", "optim__clip_grad_norm": True, "gnn__l2norm": False}
        runs = [specs("nodes", optim__base_lr=lr, **keys)[0] for lr in (rate, 0.01)]
        return list(train_runs(runs, "cpu"))

    broken, beside = neighbour_of(1e30)
    assert (broken.record.status, broken.record.test, broken.checkpoint) == ("diverged", None, None)
    assert beside.record.path == "stacked"
    torch.testing.assert_close(curves(beside), curves(neighbour_of(0.1)[1]), rtol=0, atol=0)


def test_on_a_cpu_a_runs_scores_ignore_the_other_runs(specs, curves):
    runs = specs("graphs", 3, gnn__dropout=0.3)
    together, alone = list(train_runs(runs, "cpu")), next(train_runs(runs[2:], "cpu"))
    torch.testing.assert_close(curves(together[2]), curves(alone), rtol=0, atol=0)
    assert curves(together[1])["train/loss"][0] != curves(alone)["train/loss"][0]


def test_a_cohort_that_runs_out_of_memory_is_halved(specs, monkeypatch):
    sizes = []

    def build(runs, *arguments):
        sizes.append(len(runs))
        if len(runs) > 2:
            raise torch.OutOfMemoryError
        return build_cohort(runs, *arguments)

    monkeypatch.setattr("graphgym_ext.runner.runs.build_cohort", build)
    results = list(train_runs(specs("nodes", 4, train__path="stacked"), "cpu"))
    assert sizes == [4, 2, 2]
    assert {(result.record.status, result.record.path) for result in results} == {("ok", "stacked")}


class Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("design", DESIGNS)
def test_a_larger_cohort_makes_no_more_operator_calls(design, specs):
    """Some of vmap's rules loop over the runs, and give no warning."""
    (data, keys), calls = DESIGNS[design], []
    for size in (2, 3):
        cohort = build_cohort(specs(data, size, **keys), "stacked", torch.device("cpu"))
        shape = cohort.feed.plan(0)[0]
        cohort._train_step(shape, True)  # Fills the caches.
        with Counter() as counter:
            cohort._train_step(shape, True)
        calls.append(counter.calls)
    assert calls[0] == calls[1]


def test_cohorts_that_take_turns_keep_their_own_configs(specs, curves, monkeypatch):
    """GraphGym's modules read the global config as they run, and a GPU interleaves cohorts."""
    designs = [
        {"gnn__self_msg": "none", "gnn__stage_type": "skipconcat"},
        {"gnn__stage_type": "skipsum", "train__path": "plain", "gnn__dropout": 0.5},
        {"gnn__self_msg": "add", "train__eval_period": 3, "train__path": "stacked"},
    ]
    runs = [run for keys in designs for run in specs("graphs", 2, **keys)]
    expected = list(train_runs(runs, "cpu"))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr("graphgym_ext.runner.runs.Lanes", lambda _: Lanes(torch.device("cuda")))
    for result, alone in zip(train_runs(runs, "cpu"), expected, strict=True):
        assert result.record.path == alone.record.path
        torch.testing.assert_close(curves(result), curves(alone), rtol=0, atol=0)
