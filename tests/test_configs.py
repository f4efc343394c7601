"""Every shipped config and grid resolves, and every component that one of them names trains."""

import re
from functools import cache
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import register

from graphgym_ext.components.graph_models import MODELS as GRAPH_MODELS
from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import resolve
from graphgym_ext.results.layout import flatten
from graphgym_ext.runner.runs import RunSpec, train_runs
from graphgym_ext.study import expand

ROOT = Path(__file__).parents[1]
CONFIGS = [path for path in ROOT.glob("configs/**/*.yaml") if path.parent.name != "tables"]
FILES = sorted(str(p.relative_to(ROOT)) for p in [*CONFIGS, *ROOT.glob("configs/grids/*.txt")])
BACKBONES = ["mlp", "gcn", "gat", "gin", "appnp"]

SMALL = {
    "accelerator": "cpu",
    "dataset.format": "PyG",
    "dataset.split_mode": "random",
    "csbm.nodes": 60,
    "csbm.classes": 3,
    "gnn.dim_inner": 48,
    "model.budget": 0,
    "optim.max_epoch": 3,
    "train.path": "plain",
}
NODES = {"dataset.name": "CSBM", "dataset.split": [0.5, 0.25, 0.25]}
GRAPHS = {"dataset.name": "DigitGraphs", "dataset.split": [0.01, 0.01, 0.01]}
MOLECULES = NODES | {"dataset.name": "rings", "dataset.format": "rings"}


def rings(format, name, folder):
    """Stands in for molecules: graphs with OGB's nine atom and three bond categories."""
    if format != "rings":
        return None
    graphs = []
    for size in range(3, 19):
        ring = torch.stack([torch.arange(size), torch.arange(size).roll(1)])
        x, bonds = torch.randint(2, (size, 9)), torch.randint(2, (size, 3)).repeat(2, 1)
        graphs.append(Data(x, torch.cat([ring, ring.flip(0)], 1), bonds, torch.tensor([size % 2])))
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def designs(file):
    if file.endswith(".yaml"):
        needs_data = "Set dataset.name" in (ROOT / file).read_text()
        return expand(ROOT / file, None, ["dataset.name", "own.csv"] * needs_data).designs
    base = re.search(r"configs/\S+\.yaml", (ROOT / file).read_text())
    assert base, f"{file} must name its base config in a comment"
    return expand(ROOT / base[0], ROOT / file).designs


def components(config):
    """Returns the choices that are names or switches, the choice of data aside."""
    data = ("dataset.name", "dataset.split_mode", "out_dir")
    named = {pair for pair in flatten(config) if isinstance(pair[1], str | bool)}
    pair = ("network", (config["model"]["type"], config["gnn"]["head"]))
    return {pair, *((key, value) for key, value in named if key not in data)}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("data"))

    @cache
    def record(pairs):
        config = resolve({key: list(v) if isinstance(v, tuple) else v for key, v in pairs})
        (result,) = train_runs([RunSpec("run", config, config["seed"], 0)], "cpu")
        return result.record

    def train(config):
        data = GRAPHS if config["dataset"]["task"] == "graph" else NODES
        if config["dataset"]["node_encoder"] and "Atom" in config["dataset"]["node_encoder_name"]:
            data = MOLECULES
        if config["model"]["type"] in GRAPH_MODELS:  # Their preprocessing takes a while.
            data = MOLECULES
        values = dict(flatten(config)) | SMALL | data | {"dataset.dir": folder}
        values["gnn.layers_mp"] = min(values["gnn.layers_mp"], 3)
        return record(tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in values.items()))

    return train


@pytest.mark.parametrize("file", FILES)
def test_resolves_and_trains(file, train, monkeypatch):
    configs = [design.config for design in designs(file)]
    monkeypatch.setitem(register.loader_dict, "rings", rings)
    seen = set()
    for config in configs:
        if new := components(config) - seen:
            record = train(config)
            assert (record.status, record.epochs) == ("ok", 3), (new, record.error)
            seen |= new
    assert seen


def test_table_4_covers_its_70_pairs():
    ks, hops = read_yaml(ROOT / "configs/ledf/tables/table4.yaml")["lookup"]
    datasets = [name for name, _ in ks["rows"]]
    assert len(set(datasets)) == 14
    assert [row[:2] for row in hops["rows"]] == [[d, b] for d in datasets for b in BACKBONES]
    swept = designs("configs/grids/ledf_table1.txt") + designs("configs/grids/ledf_table2.txt")
    found = {
        (c["dataset"]["name"], c["model"]["type"], c["ledf"]["q1"], c["ledf"]["q2"])
        for c in (design.config for design in swept)
    }
    assert found >= set(map(tuple, hops["rows"]))


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("cora_gcn", ("Cora", "gcn", 2, 15, 11)),
        ("citeseer_gat", ("CiteSeer", "gat", 3, 8, 1)),
        ("pubmed_appnp", ("PubMed", "appnp", 2, 3, 9)),
    ],
)
def test_a_named_config_gets_the_papers_values(file, expected):
    config = dict(flatten(designs(f"configs/ledf/{file}.yaml")[0].config))
    keys = "dataset.name", "model.type", "dtps.k", "ledf.q1", "ledf.q2"
    assert (tuple(config[key] for key in keys), config["gnn.head"]) == (expected, "ledf")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("preset.method gcnii", {"gnn.layers_mp": 64, "gnn.dropout": 0.6, "train.patience": 100}),
        ("preset.method ndls", {"optim.base_lr": 0.1, "gnn.head": "node"}),
        ("model.type gat gnn.att_heads 4", {"gnn.act": "elu", "gnn.att_heads": 4}),
    ],
)
def test_a_methods_own_settings_beat_the_common_ones(choice, expected):
    config = resolve(read_yaml(ROOT / "configs/ledf/base.yaml"), choice.split())
    assert dict(flatten(config)).items() >= expected.items()
