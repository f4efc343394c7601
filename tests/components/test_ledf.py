"""The LEDF head, the node models and AGMixup, through GraphGym's builder and through our loop."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.model_builder import create_model

from graphgym_ext.components.ledf import BatchLEDF
from graphgym_ext.components.node_models import MODELS
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import activate
from graphgym_ext.errors import InputError
from graphgym_ext.nn import LEDF
from graphgym_ext.nn.hop_fusion import FUSIONS
from graphgym_ext.runner.runs import RunSpec, train_runs
from graphgym_ext.transforms import DTPS

BASE = {
    "accelerator": "cpu",
    "dataset": {"name": "CSBM", "split_mode": "random", "split": [0.2, 0.4, 0.4]},
    "csbm": {"nodes": 120, "classes": 3, "features": 12, "homophily": 0.9, "signal": 0.7},
    "gnn": {"head": "ledf", "batchnorm": False, "l2norm": False, "dropout": 0.2},
    "ledf": {"q1": 3, "q2": 2},
    "dtps": {"k": 2},
    "optim": {"max_epoch": 5},
}


def build(keys, classes=3):
    activate(resolve(BASE, keys))
    cfg.share.dim_in, cfg.share.dim_out = 5, classes
    torch.manual_seed(0)
    return create_model().model.eval()


def graph(**more):
    torch.manual_seed(1)
    edges, y = torch.randint(20, (2, 50)), torch.arange(20) % 2
    return DTPS(2)(Data(torch.rand(20, 5), edges, y=y, val_mask=torch.arange(20) < 6, **more))


def head_of(model):
    return next(module for module in model.modules() if isinstance(module, BatchLEDF))


@pytest.fixture
def train(tmp_path):
    def train(keys, repeats=1):
        config = resolve(BASE, {"dataset.dir": str(tmp_path), **keys})
        results = list(train_runs([RunSpec(str(r), config, r, r) for r in range(repeats)], "cpu"))
        assert [result.record.error for result in results] == [None] * repeats
        return results

    return train


def losses(results):
    return [row["loss"] for result in results for row in result.stats["val"]]


NETWORKS = [
    {"gnn.layer_type": "gcnconv"},
    {"gnn.layer_type": "sageconv", "gnn.stage_type": "skipconcat", "gnn.layers_post_mp": 2},
    {"gnn.layers_mp": 0},
    {"gnn.layers_mp": 0, "gnn.layers_pre_mp": 1},
    {"model.type": "gcn"},
]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("keys", NETWORKS, ids=str)
def test_head_is_ledf_on_all_logits_and_masks_last(keys, classes):
    model, data, seen = build(keys, classes), graph(), []
    head_of(model).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pred, y = model(graph(split="val"))
    plain = LEDF(classes, q1=3, q2=2)
    plain.load_state_dict(head_of(model).state_dict())
    expected = plain(seen[0], data.edge_index, data.edge_index_rewired)
    expected = expected.diff(dim=1) if classes == 2 else expected
    torch.testing.assert_close(pred, expected[:6])
    torch.testing.assert_close(model(graph())[0], expected)
    assert torch.equal(y, data.y[:6])


def test_graphgym_leaves_the_hop_mean_start_alone():
    stack = torch.randn(50, 3).expand(4, -1, -1)
    out = head_of(build({})).branches["original"](stack)
    assert (out - stack[0]).norm() < 0.25 * stack[0].norm()


def test_original_topology_needs_no_rewired_graph():
    data = graph()
    del data.edge_index_rewired
    assert build({"ledf.topology": "original"})(data.clone())[0].shape == (20, 3)
    with pytest.raises(InputError, match="rewired graph"):
        build({})(data)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dataset.name": "DigitGraphs"}, "predicts for nodes"),
        ({"model.type": "gcn", "gnn.layer_type": "gatconv"}, "gnn.layer_type would do nothing"),
        ({"model.type": "mlp", "gnn.layers_mp": 0}, "at least 1"),
        ({"model.type": "gcnii", "backbone.residual": True}, "no use for backbone.residual"),
        ({"model.type": "gcn", "gnn.head": "graph"}, "needs dataset.task: node"),
        ({"backbone.input_dropout": 0.5}, "need a model.type"),
        ({"model.type": "gat", "gnn.att_heads": 3}, "3 heads cannot share a width of 16"),
        ({"agmixup.enable": True, "dataset.task_type": "regression"}, "agmixup.enable needs"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        build(keys)


@pytest.mark.parametrize(
    "keys",
    [{"model.type": name, "gnn.head": "node", "gnn.att_heads": 2} for name in MODELS]
    + [{"model.type": "mlp", "ledf.fusion": fusion} for fusion in FUSIONS]
    + [{"gnn.layers_mp": 0, "csbm.classes": 2}],
    ids=str,
)
def test_every_path_trains_alike(train, keys):
    results = {path: train(keys | {"train.path": path}, 2) for path in ("plain", "stacked")}
    results["captured"] = train(keys)
    for path, runs in results.items():
        assert (runs[0].record.path, runs[0].record.path_reason) == (path, None)
        assert losses(runs) == pytest.approx(losses(results["plain"][: len(runs)]), abs=1e-3)


def test_ledf_lets_an_mlp_use_a_homophilous_graph(train):
    keys = {"model.type": "mlp", "optim.max_epoch": 60, "csbm.nodes": 400}
    alone, ledf = (train(keys | {"gnn.head": head})[0].record for head in ("node", "ledf"))
    assert ledf.test > alone.test + 0.15


def test_attention_over_hops_is_logged(train):
    last = train({"ledf.fusion": "attention", "ledf.topology": "original"})[0].stats["train"][-1]
    weights = [last[f"attention_original_{hop}"] for hop in range(4)]
    assert sum(weights) == pytest.approx(1, abs=1e-3) and len(set(weights)) > 1


def test_gcnii_decays_its_convolutions_apart(train):
    keys = {"model.type": "gcnii", "optim.weight_decay": 0.0}
    assert losses(train(keys | {"gcnii.weight_decay": 0.0})) != losses(train(keys))


@pytest.mark.parametrize(
    "keys",
    [{"gnn.layer_type": "gcnconv"}, {"csbm.classes": 2, "gnn.head": "node"}]
    + [{"model.type": name} for name in ("mlp", "gcn", "gat", "gin", "appnp")],
    ids=str,
)
def test_agmixup_adds_only_its_loss_and_repeats_itself(train, keys):
    keys = keys | {"gnn.dropout": 0.0, "train.path": "plain"}
    mixed = keys | {"agmixup.enable": True}
    assert losses(train(mixed | {"agmixup.weight": 0.0})) == losses(train(keys))
    assert losses(train(mixed)) == losses(train(mixed)) != losses(train(keys))
