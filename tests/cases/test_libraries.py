"""What was assumed of the catalogue, of GraphGym and of clusters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sklearn.metrics import f1_score
from torch_geometric.data import Batch, Data
from torch_geometric.graphgym.loader import create_dataset
from torch_geometric.nn import dense_diff_pool
from torch_geometric.utils import to_dense_adj, to_dense_batch

from graphgym_ext.components.readouts import DiffPoolReadout
from graphgym_ext.config import dataset, plugins
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import live
from graphgym_ext.data.ogb_package import import_ogb
from graphgym_ext.errors import InputError
from graphgym_ext.ops import private
from graphgym_ext.runner.cohorts import RunSpec, build_cohort
from graphgym_ext.study import local
from graphgym_ext.train.forward import Channel
from graphgym_ext.train.objective import Objective, Predictions


@pytest.mark.parametrize(
    ("format", "name", "metric"),
    [
        ("PyG", "PPI", "micro-f1"),
        ("PyG-LRGBDataset", "PascalVOC-SP", "f1"),
        ("PyG", "COCO-SP", "f1"),
        ("PyG-GNNBenchmarkDataset", "PATTERN", "accuracy-SBM"),
        ("PyG", "CLUSTER", "accuracy-SBM"),
    ],
)
def test_official_metrics(format, name, metric):
    config = resolve({"dataset.format": format, "dataset.name": name})
    assert dataset.entry(config).metric == metric and not config["dataset"]["transductive"]


@pytest.mark.parametrize("name", ["ogbg-molesol", "ogbg-molfreesolv", "ogbg-mollipo", "ZINC"])
def test_official_tasks(name):
    assert resolve({"dataset.name": name})["dataset"]["task_type"] == "regression"


def measured(kind, metric, scores, y):
    found = Predictions(scores[None], y[None], torch.ones(1, len(y)))
    return float(Objective(kind, selection=metric).measure(found)[metric])


@pytest.mark.parametrize("count", [60, 400])
def test_micro_f1_and_hits_equal_their_references(count):
    torch.manual_seed(0)
    y = (torch.rand(count, 4) < torch.tensor([0.5, 0.1, 0.3, 0.9])).float()
    scores = (torch.randn(count, 4) + y).round(decimals=1)
    expected = f1_score(y, scores > 0, average="micro")
    assert measured("multilabel", "micro-f1", scores, y) == pytest.approx(expected)
    sides = {"y_pred_pos": scores[y[:, 0] == 1, 0], "y_pred_neg": scores[y[:, 0] == 0, 0]}
    expected = import_ogb("ogb.linkproppred").Evaluator("ogbl-collab").eval(sides)["hits@50"]
    assert measured("binary", "hits@50", scores[:, :1], y[:, 0].long()) == pytest.approx(expected)


def test_tu_sets_keep_their_attributes_but_for_the_papers_seven(train):
    for name, width in (("Letter-low", 4), ("PROTEINS", 2)):
        raw = Path("datasets", name, "raw")
        raw.mkdir(parents=True)
        files = {
            "A": [f"{2 * g + 1}, {2 * g + 2}" for g in range(20)],
            "graph_indicator": [1 + node // 2 for node in range(40)],
            "graph_labels": [0, 1] * 10,
            "node_labels": [0, 1] * 20,
            "node_attributes": ["0.5, 2.5"] * 40,
        }
        for kind, rows in files.items():
            (raw / f"{name}_{kind}.txt").write_text("".join(f"{row}\n" for row in rows))
        assert train(epochs=1, dataset__name=f"TU_{name}").done.trained().corpus.dim_in == width


def decays(**keys):
    config = resolve({"dataset.name": "CSBM", "csbm.nodes": 40} | keys)
    with live(config):
        return (
            build_cohort([RunSpec("", config, 0, 0)], "plain", torch.device("cpu"))
            .runs[0]
            .weight_decay
        )


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({"model.type": "jknet", "jknet.mode": "cat", "csbm.features": 32}, ["convs.0.lin"]),
        ({"model.type": "gcn", "gnn.head": "ledf", "csbm.features": 11}, ["convs.0.lin"]),
        ({"gnn.layer_type": "sageconv", "csbm.features": 16}, ["layer0.layer.model.lin_"] * 2),
    ],
)
def test_first_weight_decay_finds_the_first_layer_alone(keys, first):
    hit = [name for name, d in decays(**keys, **{"optim.first_weight_decay": 7}).items() if d == 7]
    assert len(hit) == len(first) and all(map(str.__contains__, hit, first))


def test_a_modules_decay_may_be_a_whole_number(monkeypatch):
    monkeypatch.setattr(torch.nn.BatchNorm1d, "weight_decay", 0, raising=False)
    assert {decay for name, decay in decays().items() if "post_layer" in name} == {0}


def test_stock_graphgym_keeps_its_karate():
    for seed in (0, 1):
        with live(resolve({"dataset.name": "Karate", "seed": seed})):
            graph = create_dataset()[0]
        assert (
            graph.train_mask.nonzero()[:, 0].tolist() == [0, 4, 8, 24] and "val_mask" not in graph
        )


@pytest.mark.parametrize(
    ("source", "reads"),
    [
        ("# train.sampler is not read\n'Nor here: cfg.train.sampler'", False),
        ("cfg.train.sampler = 'x'", False),
        ("print(cfg.train.sampler)", True),
        ("print(cfg['train'].get('sampler'))", True),
    ],
)
def test_a_refused_key_needs_a_plugin_that_reads_it(monkeypatch, source, reads):
    plugin = plugins.Plugin("p", "p", {"p.py": source.encode()}, {}, "")
    monkeypatch.setattr(plugins, "_LOADED", {"p": plugin})
    assert plugins.reads("train.sampler") == reads


def test_ray_client_is_refused_before_it_connects(monkeypatch):
    from graphgym_ext.study.cluster import RayExecutor

    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    monkeypatch.setattr("ray.init", None)
    with pytest.raises(InputError, match="ray job submit"):
        RayExecutor("cpu", None, 1)


def test_workers_are_not_forked_on_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert not local._can_fork(1)


@pytest.mark.parametrize(
    ("array", "shards", "expected"),
    [
        (range(8), "", "3/8"),
        (range(1, 9), "", "3/8"),
        ([3], "", None),
        ([0, 3], "", None),
        ([3], "8", "3/8"),
    ],
)
def test_part_of_a_slurm_array_needs_the_size_of_the_whole(array, shards, expected):
    Path("graphgym-ext").write_text('#!/bin/sh\necho "$3"')
    Path("graphgym-ext").chmod(0o755)
    task = {"ID": 3, "MIN": min(array), "MAX": max(array), "COUNT": len(array)}
    env = {f"SLURM_ARRAY_TASK_{key}": str(value) for key, value in task.items()}
    env |= {"SHARDS": shards, "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    script = Path(__file__).parents[2] / "run/slurm.sh"
    done = subprocess.run(["bash", script], env=env, capture_output=True, text=True)
    assert (done.stdout.strip() or None) == expected and ("SHARDS" in done.stderr) == (not expected)


class LargestTensor(private.DispatchMode):
    cells = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **kwargs or {})
        self.cells = max(self.cells, out.numel() if isinstance(out, torch.Tensor) else 0)
        return out


def test_diffpool_equals_the_dense_one_without_its_square_matrix():
    torch.manual_seed(0)
    graphs = [Data(torch.randn(n, 4).double(), torch.randint(n, (2, 3 * n))) for n in (300, 1, 7)]
    batch = Batch.from_data_list(graphs)
    batch.channel = Channel()
    with live(resolve({"pool.clusters": 3})):
        readout = DiffPoolReadout(4).double()
    with LargestTensor() as largest:
        out = readout(batch)
    x, mask = to_dense_batch(batch.x, batch.batch)
    s = to_dense_batch(readout.assign(batch.x, batch.edge_index), batch.batch)[0]
    x, adj, *losses = dense_diff_pool(
        x, to_dense_adj(batch.edge_index, batch.batch).double(), s, mask
    )
    expected = readout.conv(x, adj).relu().amax(1)
    torch.testing.assert_close(out, expected)
    for ours, theirs in ((batch.channel.losses[0], sum(losses)), (out.sum(), expected.sum())):
        gradients = (
            torch.autograd.grad(value, list(readout.assign.parameters()), retain_graph=True)
            for value in (ours, theirs)
        )
        torch.testing.assert_close(*gradients)
    assert largest.cells < 300**2
