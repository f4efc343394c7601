"""What every registered model must do, on graphs with one node, no edges, loops and repeats."""

from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import register

from graphgym_ext.components import graph_models, node_models
from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import live
from graphgym_ext.errors import InputError
from graphgym_ext.runner import cohorts, memory
from graphgym_ext.runner.models import build_model, is_known
from graphgym_ext.runner.runs import RunSpec, check_design, train_runs
from graphgym_ext.train.forward import forward
from graphgym_ext.train.full_batch import WholeGraph
from graphgym_ext.train.graph_store import GraphStore

BASE = Path(__file__).parents[2] / "configs" / "adc" / "base.yaml"
CPU = torch.device("cpu")
SIZES = [9, 1, 14, 2, 7, 12, 5, 11, 8, 3, 13, 10] * 2
SMALL = {"gnn.dim_inner": 24, "patches.count": 4, "pool.clusters": 8, "dcc.prototypes": 4}
SMALL |= {"ndls.steps": 5, "dtps.k": 2, "train.batch_size": 8, "optim.max_epoch": 2}
EDGES = {"dataset.edge_encoder": True, "dataset.edge_encoder_name": "LinearEdge"}
NODES = {"dataset.task": "node", "backbone.input_dropout": 0.0}


def built_in(registry):
    return [name for name, part in registry.items() if is_known(getattr(part, "func", part))]


PRESETS = list(read_yaml(BASE)["presets"]["model"])
MODELS = {name: {"preset.model": name} for name in PRESETS}
MODELS |= {f"{name} with edges": {"preset.model": name} | EDGES for name in ("grit", "mlp_mixer")}
MODELS["subgraphormer, sampled"] = MODELS["subgraphormer"] | EDGES | {"subgraphormer.roots": 0.5}
MODELS["constant edges"] = MODELS["gin_plus"] | EDGES | {"dataset.edge_encoder_name": "DummyEdge"}
MODELS["GPSModel"] = {"model.type": "GPSModel", "gt.layer_type": "CustomGatedGCN+Transformer"}
# The spline layer needs pyg-lib, and GraphGym's sampling layer is random in evaluation too.
for _name in set(built_in(register.layer_dict)) - {"splineconv", "generalsampleedgeconv"}:
    MODELS[f"layer {_name}"] = {"gnn.layer_type": _name, "gnn.layers_pre_mp": 1}
for _name in ("stack", "skipconcat"):
    MODELS[f"stage {_name}"] = {"gnn.stage_type": _name}
for _name in built_in(register.pooling_dict):
    MODELS[f"readout {_name}"] = {"model.graph_pooling": _name}
for _name in ("san_graph", "mlp_graph"):
    MODELS[f"head {_name}"] = {"gnn.head": _name}
for _name in node_models.MODELS:
    MODELS[f"node {_name}"] = NODES | {"model.type": _name}
MODELS["node ledf"] = NODES | {"model.type": "gcn", "gnn.head": "ledf", "ledf.topology": "original"}
for _name in ("gcn", "sage", "gat"):
    MODELS[f"strong {_name}"] = MODELS[f"node {_name}"] | {
        f"backbone.{key}": True for key in ("residual", "classifier", "layer_norm")
    }

# Partitions, greedy trees, eigenvectors and sampled roots all follow the nodes' numbers.
ORDERED = ("mlp_mixer", "cluster_gt", "sep_g", "graph_mamba", "subgraphormer, sampled")
# NDLS measures distances from a limit that it takes over the whole graph.
WHOLE = ("node ndls",)


def load(format, name, root):
    if format != "odd":
        return None
    torch.manual_seed(0)
    graphs = []
    for index, size in enumerate(SIZES):
        edges = torch.randint(size, (2, 0 if index == 4 else 2 * size))
        edges, attr = torch.cat([edges, edges.flip(0)], 1), torch.randn(2 * edges.size(1), 3)
        x, order = torch.randn(size, 5), torch.arange(size)
        y = (x[:, 0] > 0).long() + (x[:, 1] > 1) if "nodes" in name else torch.tensor([index % 3])
        if "reversed" in name:
            order = order.flip(0)
            edges, attr, y = order[edges].flip(1), attr.flip(0), y.flip(0)
        graphs.append(Data(x=x[order], edge_index=edges, edge_attr=attr, y=y))
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(graphs)
    return dataset


@pytest.fixture
def configure(monkeypatch, tmp_path_factory):
    monkeypatch.setitem(register.loader_dict, "odd", load)

    def make(keys, suffix=""):
        task = keys.get("dataset.task", "graph")
        data = {"format": "odd", "name": f"{task}s{suffix}", "task": task, "split_mode": "random"}
        data |= {"dir": str(tmp_path_factory.getbasetemp() / "odd"), "split": [0.6, 0.2, 0.2]}
        own = {f"dataset.{key}": value for key, value in data.items()} | SMALL | keys
        return resolve(read_yaml(BASE) if "preset.model" in keys else {}, own)

    return make


def test_no_registered_network_or_stage_is_left_out(configure):
    configs = list(map(configure, MODELS.values()))
    assert {c["model"]["type"] for c in configs} == set(built_in(register.network_dict))
    assert {c["gnn"]["stage_type"] for c in configs} == set(built_in(register.stage_dict))
    assert set(graph_models.MODELS) <= set(PRESETS)


def outputs(model, config, ids):
    corpus = cohorts.load_data(config)[0]
    if corpus.task == "graph":
        batch = GraphStore(corpus, CPU).exactly(torch.tensor(ids))
    else:
        batch = WholeGraph(corpus.subset(torch.tensor(ids))[0], CPU).attributes
    with live(config):
        return forward(model, batch, [])


@pytest.mark.parametrize("name", sorted(MODELS))
def test_gradients_reach_all_weights_and_a_graph_stands_alone(name, configure, float64):
    config = configure(MODELS[name] | {"gnn.dropout": 0.0})
    corpus, everything = cohorts.load_data(config)[0], list(range(len(SIZES)))
    with live(config):
        model = build_model(corpus, 0)
    for weight in model.parameters():  # Some start at zero, which hides those before them.
        weight.data += 0.05 * torch.randn_like(weight)
    out = outputs(model.train(), config, everything)
    (out.pred.sin().sum() + out.logs.get("aux_loss", 0)).backward()
    assert [key for key, weight in model.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    # A bias before a norm or a softmax has no effect.
    idle = [key for key, weight in model.named_parameters() if not weight.grad.any()]
    assert [key for key in idle if not key.endswith("bias")] == []

    by_graph = SIZES if corpus.task == "node" else 1
    together = outputs(model.eval(), config, everything).pred.split(by_graph)
    for index in () if name in WHOLE else (0, 1, 2, 4):
        torch.testing.assert_close(outputs(model, config, [index]).pred, together[index])
    if not name.startswith(ORDERED):
        other = outputs(model, configure(MODELS[name], " reversed"), everything).pred
        back = [rows.flip(0) for rows in other.split(by_graph)]
        torch.testing.assert_close(back, together, rtol=1e-5, atol=1e-5)  # RWSE is in float32.


@pytest.mark.parametrize("name", sorted(MODELS))
def test_odd_graphs_train(name, configure):
    config = configure(MODELS[name] | {"train.path": "plain"})
    [result] = train_runs([RunSpec("run", config, 0, 0)], "cpu")
    assert result.record.status == "ok", result.record.error
    first, second = (row["loss"] for row in result.stats["train"])
    assert first != second


FAST = ["gcn_plus", "gatedgcn_plus", "vn_g", "gatedgcn_vn", "unionsnn"]
FAST += ["readout hierarchical_sinkhorn", "strong sage", "lappe"]


@pytest.mark.parametrize("name", FAST)
def test_those_of_fixed_shapes_stack_and_train_as_they_do_plainly(name, configure, curves, float64):
    keys = MODELS.get(name) or {"dataset.node_encoder": True, "dataset.node_encoder_name": "LapPE"}
    found = []
    for path in ("stacked", "plain"):
        config = configure(keys | {"train.path": path, "optim.optimizer": "sgd"})
        results = train_runs([RunSpec(f"run{r}", config, r, r) for r in range(2)], "cpu")
        found.append([curves(r) for r in sorted(results, key=lambda r: r.record.repeat)])
    torch.testing.assert_close(*found, rtol=1e-3, atol=2e-4)  # Four places are logged.


@pytest.mark.parametrize("name", ["grit", "subgraphormer", "enahpool", "gps", "GPSModel"])
def test_a_quadratic_model_refuses_a_graph_that_cannot_fit(name, configure, monkeypatch):
    check_design(configure(MODELS[name]))
    monkeypatch.setattr(memory, "capacity", lambda accelerator: 20_000)
    with pytest.raises(InputError, match=r"square of a graph's size.*of 14 nodes"):
        check_design(configure(MODELS[name]))
    check_design(configure(MODELS["gin"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"preset.model": "sep_g", "gnn.layer_type": "ginconv"}, "layer_type would do nothing"),
        ({"preset.model": "gknn", "dataset.node_encoder": True}, "node_encoder would do nothing"),
        ({"model.type": "gmt", "dataset.task": "node"}, "needs dataset.task: graph"),
        ({"model.type": "custom_gnn"}, "takes a gnn.layer_type among"),
        ({"gnn.layer_type": "gcne"}, "no layer of model.type: gnn"),
        ({"gnn.residual": True}, "need model.type: custom_gnn"),
        ({"model.type": "GPSModel", "gt.layer_type": "GINE+BigBird"}, "gt.layer_type must join"),
        ({"model.type": "GPSModel", "gt.dim_hidden": 64}, "must equal gnn.dim_inner"),
        ({"preset.model": "subgraphormer", "gnn.dim_inner": 64}, "multiple of three times"),
    ],
)
def test_what_a_model_would_ignore_is_refused(keys, message, configure):
    with pytest.raises(InputError, match=message):
        configure(keys)
