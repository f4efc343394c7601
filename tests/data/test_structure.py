"""GraphGym's structural features and labels, and its generated datasets."""

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_networkx

from graphgym_ext.config.template import resolve
from graphgym_ext.data import structure
from graphgym_ext.errors import InputError
from graphgym_ext.runner.loader import load_corpus
from graphgym_ext.runner.runs import RunSpec, train_runs

GRAPH = nx.powerlaw_cluster_graph(30, 2, 0.5, seed=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("node_clustering_coefficient", list(nx.clustering(GRAPH).values())),
        ("node_degree", [degree for _, degree in GRAPH.degree]),
        ("node_path_len", nx.floyd_warshall_numpy(GRAPH).mean(1)),
        ("graph_path_len", [nx.average_shortest_path_length(GRAPH)]),
        ("graph_clustering_coefficient", [nx.average_clustering(GRAPH)]),
    ],
)
def test_measures(name, expected):
    np.testing.assert_allclose(structure.MEASURES[name](nx.to_scipy_sparse_array(GRAPH)), expected)


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    base = {"dir": str(tmp_path_factory.mktemp("data")), "name": "Karate", "split": [0.8, 0.2]}
    return lambda **keys: resolve({"dataset": base | keys, "optim": {"max_epoch": 2}})


def test_features_join_the_datas_own(design):
    plain = load_corpus(design()).data
    degree = plain.edge_index[0].bincount().float()

    def added(form):
        keys = {"augment_feature_dims": [4], "augment_feature_repr": form}
        x = load_corpus(design(augment_feature=["node_degree"], **keys)).data.x
        assert torch.equal(x[:, :34], plain.x)
        return x[:, 34:]

    assert torch.equal(added("original"), degree[:, None])
    assert torch.equal(added("bounded").argmax(1), degree.clamp_max(3).long())
    angles = torch.outer(2 * degree / 17, torch.tensor([1, 0.01]))
    torch.testing.assert_close(added("position"), torch.cat([angles.cos(), angles.sin()], 1))


def test_a_design_of_graphgyms_study_trains_on_balanced_classes(design):
    keys = {"format": "nx", "name": "smallworld", "task": "graph", "augment_label_dims": 4}
    config = design(augment_feature=["node_onehot"], augment_label="graph_path_len", **keys)
    corpus = load_corpus(config)
    assert (corpus.num_graphs, corpus.num_nodes) == (256, 256 * 64)
    assert (corpus.data.y.bincount() - 64).abs().max() <= 2
    lengths = []
    for label in range(4):
        edges = corpus.subset((corpus.data.y == label).nonzero()[0])[0].data.edge_index
        lengths.append(
            nx.average_shortest_path_length(to_networkx(Data(None, edges, num_nodes=64)))
        )
    assert lengths == sorted(lengths)
    [result] = train_runs([RunSpec("run", config, 0, 0)], "cpu")
    assert result.record.status == "ok", result.record.error


def test_unused_settings_change_nothing(design):
    assert design(augment_feature_dims=[10], augment_label_dims=5) == design()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"augment_feature": ["node_degre"]}, "Did you mean node_degree"),
        (
            {"augment_label": "graph_path_len", "augment_label_dims": 3},
            "cannot be 'graph_path_len'",
        ),
        ({"augment_label": "node_degree"}, "at least 2 classes"),
        ({"augment_feature": ["node_degree"], "augment_label": "node_degree"}, "both a feature"),
        ({"augment_feature": ["node_degree"], "task": "link_pred"}, "held-out links"),
        ({"augment_feature": ["node_degree"], "augment_feature_repr": "position"}, "needs a width"),
    ],
)
def test_refusals(keys, message, design):
    with pytest.raises(InputError, match=message):
        design(**keys)
