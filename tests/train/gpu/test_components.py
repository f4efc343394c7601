"""Every component and kind of task, on the default GPU path in float32, against the CPU."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from convolutions import Layer
from torch_geometric.graphgym import register

from graphgym_ext.components.graph_models import MODELS as GRAPH_MODELS
from graphgym_ext.runner.models import is_known
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train import loop
from graphgym_ext.train.capture import Captures

# Adam would turn the rounding noise of a bias before a batch norm into full steps.
SGD = {"optim__optimizer": "sgd", "train__batch_order": "aligned", "gnn__dropout": 0.2}
PLAIN_ONLY = {"generalsampleedgeconv", "gps", "set2set", "gmt", "diffpool", "asap"}
PLAIN_ONLY |= {"grit", "subgraphormer", "graph_mamba", "GPSModel", *GRAPH_MODELS} - {"unionsnn"}
# These draw from the device's own generator as they train.
RANDOM = {"graph_mamba", "gknn", "gsapool_mid", "mlp_mixer"}
NEEDS = {name: {"gnn__layers_pre_mp": 0, "patches__count": 3} for name in GRAPH_MODELS}
NEEDS |= {name: {"gnn__layer_type": "gatedgcn"} for name in ("vn_g", "custom_gnn")}
NEEDS["subgraphormer"] = {"gnn__dim_inner": 6}


def built_in(registry):
    return [name for name, part in registry.items() if is_known(getattr(part, "func", part))]


COMPONENTS = [
    # The spline layer needs pyg-lib, which is no dependency.
    *(("graphs", "gnn__layer_type", n) for n in built_in(register.layer_dict) if n != "splineconv"),
    *(("graphs", "gnn__stage_type", name) for name in built_in(register.stage_dict)),
    *(("graphs", "model__graph_pooling", name) for name in built_in(register.pooling_dict)),
    *(("graphs", "gnn__head", name) for name in ("graph", "san_graph", "mlp_graph")),
    *(
        ("graphs" if name in GRAPH_MODELS else "nodes", "model__type", name)
        for name in built_in(register.network_dict)
    ),
    *(("nodes", "gnn__head", name) for name in ("node", "ledf")),
    *(("nodes", "gnn__layer_type", name) for name in ("dccconv", "gatconv", "sageconv")),
]


def test_no_head_or_readout_is_left_out():
    names = {name for _, _, name in COMPONENTS} | {"link_pred", "edge"}  # Those are tasks below.
    assert {"sinkhorn", "attention", *PLAIN_ONLY, *built_in(register.head_dict)} <= names


@pytest.mark.parametrize(
    ("data", "key", "name"), COMPONENTS, ids=[f"{c[0]}-{c[2]}" for c in COMPONENTS]
)
def test_every_component(data, key, name, specs, any_card, same_curves):
    keys = SGD | {key: name, "optim__max_epoch": 2, "train__batch_size": 16}
    keys |= (
        {"gnn__layers_pre_mp": 1, "gnn__layers_mp": 1} if data == "graphs" else {"ndls__steps": 5}
    )
    keys |= NEEDS.get(name, {}) if key in ("model__type", "gnn__stage_type") else {}
    with any_card():
        found = list(train_runs(specs(data, 2, **keys), "cuda"))
    for record in (result.record for result in found):
        path = "plain" if name in PLAIN_ONLY else "stacked"
        assert record.path == path and "Traceback" not in str(record.path_reason), (
            record.error or record.path_reason
        )
        assert record.status == "ok", record.error
    if name not in RANDOM:
        same_curves(found, list(train_runs(specs(data, 2, train__path="plain", **keys), "cpu")))


@pytest.mark.parametrize("data", ["nodes", "loopless"])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv, max", "GINConv", "GATv2Conv", "ARMAConv"])
def test_a_users_layer_stacks(name, data, specs, any_card, same_curves, monkeypatch):
    monkeypatch.setitem(register.layer_dict, "mine", partial(Layer, name))
    keys = SGD | {"gnn__layer_type": "mine", "optim__max_epoch": 2, "train__batch_size": 16}
    expected = list(train_runs(specs(data, 2, train__path="plain", **keys), "cpu"))
    with any_card():
        found = list(train_runs(specs(data, 2, **keys), "cuda"))
    assert found[0].record.path == "stacked", found[0].record.error or found[0].record.path_reason
    same_curves(found, expected)


def own_tables(folder):
    rng, graph = np.random.default_rng(0), np.arange(80) // 8
    nodes = {"id": range(80), "graph": graph, "label": rng.normal(9, 3, 80), "f": rng.random(80)}
    nodes["split"] = np.repeat(["train", "val", "test"], [48, 16, 16])
    pd.DataFrame(nodes).to_csv(folder / "nodes.csv", index=False)
    edges = {"source": range(80), "target": graph * 8 + rng.integers(8, size=80)}
    pd.DataFrame(edges | {"weight": rng.random(80)}).to_csv(folder / "edges.csv", index=False)
    keys = {
        "format": "files",
        "name": str(folder),
        "task_type": "regression",
        "transductive": False,
    }
    return {f"dataset__{key}": value for key, value in keys.items()} | {
        "dataset__split_mode": "standard"
    }


TASKS = {
    "nodes": ("nodes", {"model__class_weights": "balanced", "dataset__split_index": 0}),
    "ledf": ("nodes", {"model__type": "gcn", "gnn__head": "ledf", "backbone__input_dropout": 0.3}),
    "adam": ("nodes", {"optim__optimizer": "adam", "gnn__batchnorm": False, "gnn__l2norm": False}),
    "links": ("nodes", {"dataset__task": "link_pred", "gnn__layer_type": "gcnconv"}),
    "inductive": ("nodes", own_tables),
    "graphs": ("one_hot", {"gnn__layer_type": "ginconv", "metric_best": "auc"}),
    "adc": (
        "graphs",
        {"gnn__stage_type": "adc", "gnn__layers_mp": 1, "model__graph_pooling": "sinkhorn"},
    ),
    "multilabel": ("multilabel", {"optim__clip_grad_norm": True, "optim__batch_accumulation": 2}),
    "regression": ("regression", {"optim__optimizer": "adamW", "gnn__batchnorm": False}),
}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("task", TASKS)
def test_every_task_on_a_small_card_with_a_kill(
    task, specs, card, same_curves, tmp_path, monkeypatch
):
    """It is killed in a stack of three, and resumes where three do not fit."""
    data, keys = TASKS[task]
    keys = SGD | (keys(tmp_path) if callable(keys) else keys)
    keys |= {"optim__max_epoch": 3, "train__ckpt_period": 1, "train__batch_size": 16}
    expected = list(train_runs(specs(data, 3, train__path="plain", **keys), "cpu"))
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", (0, 1e9))
    epochs, epoch, last = [], loop.Cohort._epoch, 2

    def counted(cohort, number):
        if number == last:
            raise Killed
        epochs.append(number)
        epoch(cohort, number)

    monkeypatch.setattr(loop.Cohort, "_epoch", counted)
    with card() as machine, pytest.raises(Killed):
        list(train_runs(specs(data, 3, **keys), "cuda", tmp_path))
    epochs, last = [], None
    with card(memory=int(0.8 * machine.peak)):
        found = list(train_runs(specs(data, 3, **keys), "cuda", tmp_path))
    assert set(epochs) == {2} and all(result.record.path != "plain" for result in found)
    same_curves(found, expected, 5e-3)


@pytest.mark.parametrize("task", ["ledf", "adc"])
def test_the_kernels_themselves_train_a_stack(task, specs, card, same_curves, monkeypatch):
    """Elsewhere the stand-in takes each kernel's reference, since the interpreter is slow."""
    pytest.importorskip("triton")
    data, keys = TASKS[task]
    keys = SGD | keys | {"optim__max_epoch": 1, "train__batch_size": 64, "optim__base_lr": 0.1}
    keys |= {"ledf__q1": 2, "ledf__q2": 2, "dataset__split": [0.1, 0.05, 0.05]}
    if task == "ledf":
        keys |= {"dataset__format": "PyG", "dataset__name": "CSBM", "csbm__nodes": 12}
        keys["dataset__split"] = [0.5, 0.25, 0.25]
    monkeypatch.setattr(Captures, "run", lambda self, key, step: step())  # Checks take many steps.
    expected = list(train_runs(specs(data, 2, train__path="plain", **keys), "cpu"))
    with card(interpret=True):
        found = list(train_runs(specs(data, 2, **keys), "cuda"))
    record = found[0].record
    assert record.path == "stacked", record.error
    assert set(record.kernels.values()) == {"triton"}
    assert {"ledf": "deep_hops", "adc": "sinkhorn_pool"}[task] in record.kernels
    same_curves(found, expected)
