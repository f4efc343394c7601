"""Whole commands on what stock GraphGym gets silently wrong, or crashes on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from graphgym_ext.cli import main

NODES = 90


@pytest.fixture
def train(start, runs):
    """Trains `base.yaml` in this process, and returns its runs."""

    def train(keys, repeat=1):
        words = [word for pair in keys.items() for word in pair]
        assert (
            main(["train", "--cfg", "base.yaml", "--workers", 0, "--repeat", repeat, *words]) == 0
        )
        return runs("results/base")

    return train


def stats(split, seed=0):
    return pd.read_json(f"results/base/{seed}/{split}/stats.json", lines=True)


def record(seed=0):
    return json.loads(Path(f"results/base/{seed}/run.json").read_text())


def weights():
    return torch.load("results/base/0/ckpt/best.pt", weights_only=True)["model_state"]


def own_graph(y, **arrays):
    rng = np.random.default_rng(0)
    content = {"x": rng.normal(size=(NODES, 4)), "edge_index": rng.integers(NODES, size=(2, 200))}
    np.savez("graph.npz", y=y, **content | arrays)
    return {"dataset.format": "files", "dataset.name": "graph.npz"}


def test_the_test_score_is_that_of_the_best_validation_epoch(train):
    table = train({"optim.max_epoch": 30, "optim.base_lr": 0.1, "seed": 4}, repeat=3)
    assert list(table["seed"]) == [4, 5, 6]
    assert (table["best_epoch"] < 29).any()
    for run in table.itertuples():
        val, test = stats("val", run.seed), stats("test", run.seed)
        assert list(val["epoch"]) == list(range(30))  # No sanity pass, and nothing twice.
        assert val["accuracy"][run.best_epoch] == val["accuracy"].max()
        assert run.test == pytest.approx(test["accuracy"][run.best_epoch], abs=1e-4)
        assert record(run.seed)["seed"] == run.seed
    best = json.loads(Path("results/base/agg/test/best.json").read_text())
    assert best["accuracy"] == pytest.approx(table["test"].mean(), abs=1e-4)


def test_eval_period_and_batch_times(train):
    train({"dataset.name": "DigitGraphs", "train.batch_size": 200, "train.eval_period": 3})
    assert len(stats("train")) == 5
    assert len(stats("val")) < 5
    assert stats("val")["epoch"].iloc[-1] == 4
    assert 8 * stats("train")["time_iter"].sum() <= 1.01 * record()["time_s"]  # 8 batches an epoch.


@pytest.mark.parametrize(
    "keys, change",
    [
        ({}, {"dataset.split": [0.5, 0.25, 0.25]}),
        ({}, {"dataset.shuffle_split": False}),
        ({"dataset.directed": True}, {"dataset.to_undirected": True}),
        ({}, {"dataset.remove_feature": True}),
        ({}, {"model.size_average": "sum"}),
        ({"gnn.layer_type": "gatconv"}, {"gnn.att_heads": 2}),
        ({"gnn.layer_type": "generalconv"}, {"gnn.agg": "max"}),
        ({"gnn.layer_type": "generalconv"}, {"gnn.normalize_adj": True}),
        ({"gnn.layer_type": "generalconv"}, {"gnn.self_msg": "none"}),
        ({"gnn.layers_mp": 0, "gnn.layers_post_mp": 2}, {"gnn.act": "elu"}),
        ({"gnn.layers_mp": 0, "gnn.layers_post_mp": 2}, {"gnn.dropout": 0}),
        ({"gnn.layers_mp": 0, "gnn.layers_post_mp": 2}, {"gnn.batchnorm": False}),
        ({"gnn.layers_mp": 0, "gnn.layers_post_mp": 2}, {"gnn.l2norm": False}),
        ({}, {"gnn.stage_type": "skipsum"}),
        ({"optim.optimizer": "sgd"}, {"optim.momentum": 0}),
        ({"optim.scheduler": "step", "optim.steps": [1]}, {"optim.lr_decay": 0.9}),
        ({}, {"bn.mom": 0.9}),
    ],
    ids=str,
)
def test_an_accepted_key_changes_the_run(train, keys, change):
    keys = keys | own_graph(np.arange(NODES) % 3) | {"round": 8}
    train(keys)
    before = stats("val")["loss"]
    train(keys | change)
    assert not stats("val")["loss"].equals(before)


@pytest.mark.parametrize(
    "y, task_type, metric, outputs",
    [
        (np.arange(NODES) % 2, "classification", "accuracy", 1),
        (np.arange(NODES) % 3 * 10, "classification", "accuracy", 3),
        (np.arange(NODES) % 4 - 1, "classification", "accuracy", 3),
        (
            np.where(np.arange(NODES) % 7, np.arange(NODES) % 3, np.nan),
            "classification",
            "accuracy",
            3,
        ),
        (
            np.random.default_rng(1).choice([0, 1, 0, 1, np.nan], (NODES, 2)),
            "classification_multilabel",
            "ap",
            2,
        ),
        (np.linspace(0, 1, NODES), "regression", "mae", 1),
    ],
    ids=["two classes", "gaps", "minus one", "nan", "multilabel", "regression"],
)
def test_labels_decide_width_and_metric(train, y, task_type, metric, outputs):
    [run] = train(own_graph(y) | {"dataset.task_type": task_type}).itertuples()
    assert run.metric == metric
    assert [len(value) for key, value in weights().items() if "post_mp" in key] == [outputs] * 2
    curve = stats("val")[metric]
    assert run.val == pytest.approx(curve.min() if metric == "mae" else curve.max(), abs=1e-4)


def test_seeds_that_stop_at_different_epochs_are_aggregated(train):
    table = train({"train.patience": 8, "optim.max_epoch": 90, "csbm.nodes": 300}, repeat=4)
    assert len({len(stats("train", seed)) for seed in range(4)}) > 1
    best = json.loads(Path("results/base/agg/val/best.json").read_text())
    assert best["accuracy"] == pytest.approx(table["val"].mean(), abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {"dataset.name": "Karate"},
        {"dataset.split": [0.8, 0.2]},
        {"dataset.task": "link_pred"},
        {"dataset.task": "link_pred", "model.edge_decoding": "concat"},
        {"dataset.task": "link_pred", "model.edge_decoding": "cosine_similarity"},
        {"gpu_mem": True, "devices": "auto", "num_workers": 2, "train.auto_resume": True},
    ],
    ids=str,
)
def test_it_trains(train, keys):
    [run] = train(keys).itertuples()
    assert 0 <= run.val <= 1
    assert np.isnan(run.test) == ("dataset.split" in keys)


def test_integer_and_edge_encoders(train):
    arrays = {"x": np.arange(NODES)[:, None] % 5, "edge_attr": np.arange(600).reshape(200, 3) % 2}
    keys = own_graph(np.arange(NODES) % 3, **arrays) | {"gnn.layer_type": "generaledgeconv"}
    keys |= {"dataset.node_encoder": True, "dataset.node_encoder_name": "Integer"}
    train(keys | {"dataset.edge_encoder": True})
    assert weights()["encoder.node_encoder.encoder.weight"].shape == (5, 8)
    assert weights()["encoder.edge_encoder_bn.bn.running_mean"].any()


def test_one_class_auc_is_refused(command):
    keys = own_graph((np.arange(NODES) < 5).astype(int)) | {"dataset.shuffle_split": False}
    keys |= {"metric_best": "auc", "dataset.split_mode": "cv-kfold-5"}
    done = command("train", "--cfg", "base.yaml", *(f"{k}={v}" for k, v in keys.items()))
    assert done.code == 2
    assert "only one class" in done.err


def test_parallel_seeds_share_one_rewiring(command):
    args = "gnn.head", "ledf", "--repeat", 4, "--workers", 4
    assert command("train", "--cfg", "base.yaml", *args).code == 0
    assert len(list(Path("datasets/cache").glob("*.pt"))) == 1


def test_a_users_loader_loss_and_metric(command, grid_args, runs):
    Path("mine.py").write_text(
        """
import torch
from torch_geometric.datasets import FakeDataset
from torch_geometric.graphgym import cfg, register

register.register_config("ring", lambda cfg: setattr(cfg.dataset, "width", 3))

@register.register_loader("fake")
def load(format, name, folder):
    if format == "Fake":
        return FakeDataset(1, 60, num_channels=cfg.dataset.width, num_classes=3, task="node")

@register.register_loss("flat")
def flat(pred, true):
    if cfg.model.loss_fun == "flat":
        return pred.sum() * 0 + 7, pred

register.register_metric("count", lambda true, pred, task_type: len(torch.cat(true)) / 1000)
"""
    )
    keys = "model.loss_fun", "flat", "custom_metrics", "[count]", "metric_best", "count"
    rows = "dataset.format f [Fake]\ndataset.width w [3,5]\n\ndataset.name d [CSBM]"
    done = command(*grid_args(rows, "--plugin", "mine.py", "--workers", 1, *keys))
    assert done.code == 0, done.err
    narrow, wide, ours = runs().itertuples()
    assert wide.params - narrow.params == 2 * 8
    assert (ours.metric, ours.val) == ("count", pytest.approx(0.006))
    assert set(pd.read_csv("results/base_grid_g/agg/train.csv")["loss"]) == {7}


@pytest.mark.parametrize(
    "archive, keys, scheme, sizes, metric",
    [
        ("Cora", {"dataset.name": "Cora"}, "fixed", [140, 500, 1000], "accuracy"),
        (
            "Cora",
            {"dataset.name": "Cora", "dataset.split": [0.5, 0.25, 0.25]},
            "resampled",
            [1354, 677, 677],
            "accuracy",
        ),
        (
            "Texas",
            {"dataset.name": "texas", "dataset.format": "PyG-WebKB"},
            "multiple",
            [87, 59, 37],
            "accuracy",
        ),
        (
            "PROTEINS",
            {"dataset.name": "TU_PROTEINS", "dataset.task": "graph"},
            "resampled",
            [891, 111, 111],
            "accuracy",
        ),
        (
            "ogbg-molbace",
            {
                "dataset.name": "ogbg-molbace",
                "dataset.format": "OGB",
                "dataset.task": "graph",
                "dataset.node_encoder": True,
                "dataset.edge_encoder": True,
            },
            "fixed",
            [1210, 151, 152],
            "auc",
        ),
    ],
    ids=["Cora", "Cora, drawn", "Texas", "PROTEINS", "molbace"],
)
def test_real_datasets_get_their_splits_and_metric(
    train, real_data, archive, keys, scheme, sizes, metric
):
    keys = keys | {"dataset.dir": real_data(archive), "optim.max_epoch": 1, "train.batch_size": 256}
    table = train(keys, repeat=2)
    assert (record()["split_scheme"], record()["metric"]) == (scheme, metric)
    assert record()["split_sizes"] == pytest.approx(sizes, abs=1)
    assert table["split_index"].nunique() == (1 if scheme == "fixed" else 2)
