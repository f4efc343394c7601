from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import is_undirected

from graphgym_ext.errors import InputError
from graphgym_ext.transforms import ComFy, comfy
from graphgym_ext.transforms.comfy import shares

GRAPH = nx.planted_partition_graph(3, 12, 0.5, 0.04, seed=0)
EDGES = sorted(tuple(sorted(edge)) for edge in GRAPH.edges)


def rewire(transform, x):
    edges = transform(Data(x, torch.tensor(EDGES).T)).edge_index_rewired
    assert is_undirected(edges)
    return {(u, v) for u, v in edges.T.tolist() if u <= v}


@pytest.mark.parametrize(("add", "remove", "tile"), [(20, 0, 2**22), (0, 15, 30), (500, 500, 30)])
def test_equals_the_definition(monkeypatch, add, remove, tile):
    monkeypatch.setattr(comfy, "_TILE", tile)
    x = torch.randn(36, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    transform = ComFy(add, remove)
    members = transform.communities(np.array(EDGES), 36)
    community = {node: c for c, nodes in enumerate(members) for node in nodes}
    cosine = {p: float(torch.cosine_similarity(*x[list(p)], 0)) for p in combinations(range(36), 2)}
    block = {pair: tuple(sorted(community[node] for node in pair)) for pair in cosine}
    blocks = sorted({block[edge] for edge in EDGES})
    weights = np.array([len(members[i]) * len(members[j]) for i, j in blocks])

    expected = set(EDGES)
    for key, more, fewer in zip(blocks, shares(add, weights), shares(remove, weights), strict=True):
        ranked = sorted((pair for pair in cosine if block[pair] == key), key=cosine.get)
        mean = np.mean([cosine[pair] for pair in ranked if pair in EDGES])
        expected |= set([p for p in ranked[::-1] if p not in EDGES and cosine[p] > mean][:more])
        expected -= set([p for p in ranked if p in EDGES and cosine[p] < mean][:fewer])
    assert rewire(transform, x) == expected != set(EDGES)


def test_a_small_budget_is_spent_whole():
    assert shares(2, np.array([5, 4, 3, 1])).tolist() == [1, 1, 0, 0]


def test_equal_or_zero_features_give_no_reason_to_edit():
    assert rewire(ComFy(9, 9), torch.zeros(36, 3)) == set(EDGES)
    assert rewire(ComFy(9, 9), torch.full((36, 3), 0.3)) == set(EDGES)


def test_refuses_past_its_limit(monkeypatch):
    monkeypatch.setattr(comfy, "MAX_NODES", 10)
    with pytest.raises(InputError, match="up to 10 nodes"):
        rewire(ComFy(), torch.ones(36, 1))
