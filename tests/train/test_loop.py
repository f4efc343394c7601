import io
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.gnn import GNN
from torch_geometric.graphgym.models.layer import LayerConfig

from graphgym_ext.errors import InputError
from graphgym_ext.runner import cohorts, loader
from graphgym_ext.runner.models import build_model
from graphgym_ext.runner.runs import check_design, train_runs
from graphgym_ext.train import loop
from graphgym_ext.train.mini_batch import batch_order, num_batches


def test_the_loop_equals_a_textbook_loop_over_graphgyms_own_model(specs, curves, float64):
    [spec] = specs("graphs", gnn__layer_type="gcnconv", train__batch_size=10)
    graphs = list(register.loader_dict["toy"]("toy", "graphs", ""))
    [result] = train_runs([spec], "cpu")
    corpus, split = loader.load_data(spec.config)
    model = GNN(corpus.dim_in, 1)
    model.load_state_dict(build_model(corpus, spec.seed).state_dict())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)

    def loss_of(ids):
        batch = Batch.from_data_list([graphs[index] for index in ids])
        batch.x = batch.x.double()
        pred, y = model(batch)
        return F.binary_cross_entropy_with_logits(pred[:, 0], y.double())

    expected = []
    for epoch in range(5):
        order = batch_order(split.train.numpy(), spec.seed, epoch).tolist()
        cuts = [*range(0, 10 * num_batches(len(order), 10), 10), len(order)]
        model.train()
        for start, stop in pairwise(cuts):
            optimizer.zero_grad()
            loss_of(order[start:stop]).backward()
            optimizer.step()
        scheduler.step()
        model.eval()
        expected.append(loss_of(split.test.tolist()).detach())
    torch.testing.assert_close(curves(result)["test/loss"], torch.stack(expected))


@pytest.mark.parametrize(
    ("data", "metric", "sign"), [("nodes", "accuracy", 1), ("regression", "mae", -1)]
)
def test_scores_and_weights_are_those_of_the_first_best_validation_epoch(
    data, metric, sign, train, curves
):
    keys = {"optim__base_lr": 0.3, "optim__scheduler": "none", "metric_best": metric, "seed": 1}
    [result] = train(data, optim__max_epoch=25, **keys)
    record, logged = result.record, curves(result)
    best = int((sign * logged[f"val/{metric}"]).argmax())
    assert record.best_epoch == best < 24
    assert record.test == pytest.approx(float(logged[f"test/{metric}"][best]))
    [stopped] = train(data, optim__max_epoch=best + 1, **keys)
    kept, last = (
        torch.load(io.BytesIO(r.checkpoint), weights_only=True) for r in (result, stopped)
    )
    torch.testing.assert_close(kept["model_state"], last["model_state"], rtol=1e-3, atol=1e-3)


def test_early_stopping_and_the_evaluation_period(train):
    [result] = train("nodes", optim__max_epoch=200, train__patience=6, train__eval_period=3)
    record = result.record
    assert 6 <= record.epochs - 1 - record.best_epoch < 9
    assert [row["epoch"] for row in result.stats["val"]] == [0, *range(2, record.epochs, 3)]
    assert [row["epoch"] for row in result.stats["train"]] == list(range(record.epochs))


@pytest.mark.parametrize("path", ["plain", "captured", "stacked"])
@pytest.mark.parametrize("data", ["nodes", "graphs"])
def test_a_resumed_run_equals_an_unbroken_one(data, path, specs, curves, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", (0, 1e9))
    keys = {"train__path": path, "train__ckpt_period": 3, "gnn__dropout": 0.3}
    runs = specs(data, 2 if path == "stacked" else 1, **keys)
    unbroken = list(train_runs(runs, "cpu", tmp_path))
    epochs = []
    monkeypatch.setattr(loop.Cohort, "_checkpoint_due", lambda self, age: epochs.append(self.done))
    resumed = list(train_runs(runs, "cpu", tmp_path))
    assert epochs == [4]
    for first, second in zip(unbroken, resumed, strict=True):
        torch.testing.assert_close(curves(second), curves(first), rtol=0, atol=0)
        np.testing.assert_equal(
            *(dict(np.load(io.BytesIO(r.predictions))) for r in (first, second))
        )

    (tmp_path / "run0.pt").write_bytes(b"cut short")
    again = next(train_runs(runs[:1], "cpu", tmp_path))
    assert (again.record.status, again.record.epochs) == ("ok", 5)


class Mine(torch.nn.Module):
    def __init__(self, layer_config, **kwargs):
        super().__init__()
        self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)

    def forward(self, batch):
        batch.x = self.lin(batch.x)
        return batch


def test_a_layer_that_edits_its_input_spoils_no_later_pass(train, curves, monkeypatch):
    class Doubling(Mine):
        def forward(self, batch):
            batch.x = self.lin(self.double_it(batch.x))
            return batch

    results = []
    for double in (lambda x: x.mul_(2), lambda x: x * 2):
        layer = type("Layer", (Doubling,), {"double_it": staticmethod(double)})
        monkeypatch.setitem(register.layer_dict, "mine", layer)
        results += train("nodes", gnn__layer_type="mine", gnn__layers_mp=1, gnn__batchnorm=False)
    assert "in place" in results[0].record.path_reason
    torch.testing.assert_close(*map(curves, results), rtol=1e-4, atol=1e-4)


def test_a_users_head_loss_metric_and_lazy_weights_follow_graphgyms_contracts(
    train, curves, monkeypatch
):
    class Head(torch.nn.Module):
        def __init__(self, dim_in, dim_out):
            super().__init__()
            self.lin = register.layer_dict["linear"](LayerConfig(dim_in=-1, dim_out=dim_out))

        def forward(self, batch):
            mask = batch[f"{batch.split}_mask"]
            return self.lin(batch.x)[mask], batch.y[mask]

    def tripled(pred, true):
        if cfg.model.loss_fun == "tripled":
            return 3 * F.cross_entropy(pred, true), pred.log_softmax(1)

    def error_rate(true, pred, task_type):
        assert task_type == "classification_multi"
        return float((torch.cat(pred).argmax(1) != torch.cat(true)).float().mean())

    monkeypatch.setitem(register.head_dict, "mine", Head)
    monkeypatch.setitem(register.loss_dict, "tripled", tripled)
    monkeypatch.setitem(register.metric_dict, "errors", error_rate)
    keys = {"custom_metrics": ["errors"], "metric_best": "errors", "metric_agg": "argmin"}
    [usual] = train("nodes", gnn__head="mine")
    [result] = train("nodes", gnn__head="mine", model__loss_fun="tripled", **keys)
    logged = curves(result)
    assert float(logged["train/loss"][0]) == pytest.approx(3 * usual.stats["train"][0]["loss"])
    torch.testing.assert_close(logged["val/errors"], 1 - logged["val/accuracy"], atol=1e-6, rtol=0)
    assert result.record.best_epoch == int(logged["val/errors"].argmin())


def test_reduce_on_plateau_follows_the_validation_loss(train, curves):
    keys = {"optim__scheduler": "reduce_on_plateau", "optim__schedule_patience": 0}
    [result] = train("nodes", optim__base_lr=1.0, optim__max_epoch=12, **keys)
    loss, rate = curves(result)["val/loss"], curves(result)["train/lr"]
    first_miss = next(epoch for epoch in range(1, 12) if loss[epoch] >= loss[:epoch].min())
    assert rate[: first_miss + 2].tolist() == pytest.approx([1.0] * (first_miss + 1) + [0.1])


def test_link_prediction_learns(train):
    keys = {"dataset__format": "PyG", "dataset__name": "Digits", "dataset__task": "link_pred"}
    [result] = train("nodes", gnn__layer_type="gcnconv", optim__max_epoch=15, **keys)
    assert (result.record.metric, result.record.path) == ("auc", "captured"), result.record.error
    assert result.record.test > 0.7


def test_a_failing_run_is_recorded_and_the_rest_go_on(specs, monkeypatch):
    monkeypatch.setitem(
        register.layer_dict, "mine", type("Bad", (Mine,), {"forward": lambda *_: 1 / 0})
    )
    failed, fine = train_runs(specs("nodes", gnn__layer_type="mine") + specs("nodes"), "cpu")
    assert (failed.record.status, fine.record.status) == ("failed", "ok")
    assert "ZeroDivisionError" in failed.record.error


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ("nodes", {"metric_best": "acuracy"}, "Did you mean accuracy"),
        ("nodes", {"model__loss_fun": "l1"}, "no multiclass loss"),
        ("nodes", {"gnn__layer_type": "gatconv", "gnn__att_heads": 3}, "att_heads"),
        ("nodes", {"gnn__layer_type": "gineconv"}, "edge features, but the dataset has none"),
        ("nodes", {"gnn__layer_type": "generaledgeconv"}, "the dataset has none"),
        ("graphs", {"metric_best": "auc", "dataset__split": [0.96, 0.02, 0.02]}, "only one class"),
    ],
)
def test_a_design_that_cannot_be_scored_is_refused(data, keys, message, specs):
    with pytest.raises(InputError, match=message):
        check_design(specs(data, **keys)[0].config)


@pytest.mark.parametrize(
    ("limit", "keys"),
    [
        ("node_models.h2gcn.MAX_PAIRS", {"model__type": "h2gcn"}),
        ("agmixup.MAX_EDGES", {"model__type": "gcn", "agmixup__enable": True}),
    ],
)
def test_a_graph_past_a_models_limit_is_refused_before_training(limit, keys, specs, monkeypatch):
    [spec] = specs("nodes", **keys)
    check_design(spec.config)
    monkeypatch.setattr(cohorts, "_on_device", type(cohorts._on_device)())
    monkeypatch.setattr(f"graphgym_ext.nn.{limit}", 10)
    with pytest.raises(InputError, match="limit"):
        check_design(spec.config)


def test_stock_edge_layers_read_linearly_encoded_edges(train):
    keys = {"dataset__edge_encoder": True, "dataset__edge_encoder_name": "LinearEdge"}
    [result] = train("graphs", gnn__layer_type="generaledgeconv", **keys)
    assert result.record.status == "ok", result.record.error


def test_agmixup_trains_a_users_layer(train, curves, monkeypatch):
    monkeypatch.setitem(register.layer_dict, "mine", Mine)
    [result] = train("nodes", gnn__layer_type="mine", agmixup__enable=True)
    assert result.record.status == "ok", result.record.error
    assert (curves(result)["train/aux_loss"] > 0).all()


def test_agmixups_limit_counts_sparse_features_as_training_does(specs, monkeypatch):
    # The neighbourhoods hold about 3,000 non-zero values, and ten times as many with the zeros.
    monkeypatch.setattr("graphgym_ext.nn.agmixup.MAX_FEATURES", 10_000)
    [spec] = specs("nodes", model__type="gcn", agmixup__enable=True)
    check_design(spec.config)
    [result] = train_runs([spec], "cpu")
    assert result.record.status == "ok", result.record.error
