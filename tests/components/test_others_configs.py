"""Configs written as GraphGPS, LRGB and GNNPlus write theirs."""

import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import register

from graphgym_ext import study
from graphgym_ext.analysis.trained import load_trained
from graphgym_ext.config.dataset import entry
from graphgym_ext.config.template import resolve
from graphgym_ext.errors import InputError
from graphgym_ext.runner.runs import RunSpec, count_params, train_runs


def load(format, name, root):
    if format != "whole numbers":
        return None
    torch.manual_seed(0)
    columns, labels = {"zinc": ((1, ()), 1), "molhiv": ((9, (3,)), 1), "peptides": ((9, (3,)), 10)}[
        name
    ]
    ring = torch.stack([torch.arange(12), torch.arange(12).roll(1)])
    graphs = [
        Data(
            torch.randint(2, (12, columns[0])),
            torch.cat([ring, ring.flip(0)], 1),
            torch.randint(2, (24, *columns[1])),
            torch.rand(1, labels),
        )
        for _ in range(20)
    ]
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(graphs)
    return dataset


@pytest.fixture
def design(monkeypatch, tmp_path):
    monkeypatch.setitem(register.loader_dict, "whole numbers", load)

    def make(name, nodes, edges, keys):
        dataset = {"format": "whole numbers", "name": name, "dir": str(tmp_path), "task": "graph"}
        dataset |= {"task_type": "regression", "split_mode": "random"}
        for side, encoder in (("node", nodes), ("edge", edges)):
            dataset |= {
                f"{side}_encoder": True,
                f"{side}_encoder_name": encoder,
                f"{side}_encoder_bn": False,
            }
        return resolve(
            {"dataset": dataset, "optim": {"max_epoch": 1}, "train.mode": "custom"} | keys
        )

    return make


def gps(layer, layers, width, head):
    gt = {"layer_type": f"{layer}+Transformer", "layers": layers, "n_heads": 4, "dim_hidden": width}
    gnn = {"dim_inner": width, "head": head, "layers_post_mp": 1}
    return {"model.type": "GPSModel", "gt": gt | {"layer_norm": False}, "gnn": gnn}


def walks(steps, width):
    kernel = {"times_func": f"range(1,{steps + 1})"}
    return {"posenc_RWSE": {"enable": True, "kernel": kernel, "model": "Linear", "dim_pe": width}}


EIGEN = {"laplacian_norm": "none", "eigvec_norm": "L2", "max_freqs": 10}
LAPPE = {
    "posenc_LapPE": {"enable": True, "eigen": EIGEN, "model": "DeepSet", "dim_pe": 16, "layers": 2}
}
TYPES = {"dataset.node_encoder_num_types": 28, "dataset.edge_encoder_num_types": 4}


# OGB has since added an atom category, which is one more row of the embedding. We leave out the
# last GatedGCN layer's batch norm of the edges, which no gradient reaches.
@pytest.mark.parametrize(
    ("data", "keys", "published", "difference"),
    [
        (
            ("zinc", "TypeDictNode+RWSE", "TypeDictEdge"),
            gps("GINE", 10, 64, "san_graph") | walks(20, 28) | TYPES,
            423_717,
            0,
        ),
        (
            ("molhiv", "Atom+RWSE", "Bond"),
            gps("CustomGatedGCN", 10, 64, "san_graph") | walks(16, 16),
            558_625,
            48 - 2 * 64,
        ),
        (
            ("peptides", "Atom+LapPE", "Bond"),
            gps("CustomGatedGCN", 4, 96, "default") | LAPPE,
            504_362,
            80 - 2 * 96,
        ),
    ],
)
def test_gps_has_its_published_number_of_parameters(data, keys, published, difference, design):
    config = design(*data, keys)
    assert count_params(config) == published + difference
    [result] = train_runs([RunSpec("run", config, 0, 0)], "cpu")
    assert result.record.status == "ok", result.record.error


def test_too_few_types_are_refused(design):
    config = design("zinc", "TypeDictNode", "TypeDictEdge", {"dataset.edge_encoder_num_types": 1})
    with pytest.raises(InputError, match="is 1, but the data has 2 types"):
        count_params(config)


@pytest.mark.parametrize(("name", "found"), [("functional", "ap"), ("structural", "mae")])
def test_the_peptides_have_their_names(name, found):
    assert (
        entry(resolve({"dataset": {"format": "OGB", "name": f"peptides-{name}"}})).metric == found
    )


@pytest.mark.parametrize("key", ["gnn.layer_type", "dcc.conv"])
def test_a_stored_run_of_the_first_gatedgcnconv_predicts_as_it_did(key, tmp_path):
    config = {"dataset": {"name": "CSBM", "dir": str(tmp_path)}, "out_dir": str(tmp_path / "out")}
    config |= {
        "optim.max_epoch": 2,
        "csbm.nodes": 60,
        "gnn.layer_type": "dccconv",
        key: "resgatedconv",
    }
    [record] = study.grid(config, {"gnn.act": ["relu"]}, workers=0, report=False).folder.glob(
        "*/0/run.json"
    )
    expected = load_trained(record.parent).scores()
    record.write_text(record.read_text().replace("resgatedconv", "gatedgcnconv"))
    assert torch.equal(load_trained(record.parent).scores(), expected)
