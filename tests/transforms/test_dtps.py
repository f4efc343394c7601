from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import HeterophilousGraphDataset, Planetoid, WebKB, WikipediaNetwork
from torch_geometric.utils import homophily, is_undirected

from graphgym_ext.errors import InputError
from graphgym_ext.ops import private, similarity
from graphgym_ext.ops.similarity import most_similar, tie_order
from graphgym_ext.transforms import DTPS

NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def brute_force(x, k, gamma=0.1, measure="lsc"):
    """Ranks every pair straight from the definitions, in exact arithmetic where there is any."""
    x, n = x.double().numpy(), len(x)
    place = tie_order(n).argsort().numpy()
    bits = x == 1 if np.isin(x, (0, 1)).all() else abs(x) > abs(x).mean(1, keepdims=True)
    p, q = Fraction(str(gamma)).as_integer_ratio()
    result = set()
    for i in range(n):
        if measure == "lsc":
            score = q * (bits & bits[i]).sum(1) - p * (bits ^ bits[i]).sum(1)
        else:
            lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(x[i])
            score = (x @ x[i] / np.where(lengths > 0, lengths, 1)).round(12)
        order = np.lexsort(((place - place[i]) % n, -score))
        result |= {(i, j) for j in order[order != i][:k].tolist()}
    return result


def features(kind, n, width, seed=0):
    x = torch.randn(n, width, generator=torch.Generator().manual_seed(seed))
    return {"real": x, "bits": (x > 0.5).float(), "counts": x.mul(2).round()}[kind]


@pytest.mark.parametrize("measure", ["lsc", "cosine"])
@pytest.mark.parametrize("kind", ["real", "bits", "counts"])
@pytest.mark.parametrize(("n", "k"), [(63, 5), (531, 3), (700, 60)])
def test_equals_brute_force(measure, kind, n, k):
    x = features(kind, n, 9)
    found = most_similar(x, k, similarity=measure, tile=1)
    assert found.size(1) == n * k
    assert pairs(found) == brute_force(x, k, measure=measure)


@pytest.mark.parametrize("spread", [0, 1e-4])
def test_cosines_that_single_precision_cannot_tell_apart(spread):
    x = features("real", 900, 9).double()
    x[100:130] = x[100] + spread * x[:30]
    assert pairs(most_similar(x, 5, similarity="cosine", tile=1)) == brute_force(
        x, 5, measure="cosine"
    )


@pytest.mark.parametrize("gamma", [0, 0.3, 1, 0.007, 250])
def test_gamma_is_exact_in_every_number_type(gamma):
    x = features("bits", 600, 20)
    assert pairs(most_similar(x, 4, gamma)) == brute_force(x, 4, gamma)


def test_deep_pyramid_tile_size_and_instructions_change_nothing(monkeypatch):
    x = features("bits", 1100, 9)
    expected = brute_force(x, 7)
    assert pairs(most_similar(x, 7)) == pairs(most_similar(x, 7, tile=1)) == expected
    for quick in (True, False):
        monkeypatch.setattr(private, "multiplies_bytes", lambda quick=quick: quick)
        monkeypatch.setattr(similarity, "_FAN", 4)
        monkeypatch.setattr(similarity, "_CHUNK", 256)
        assert pairs(most_similar(x, 7)) == expected


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 10), st.booleans())
def test_batch_equals_one_graph_at_a_time(sizes, k, cosine):
    transform = DTPS(k, similarity="cosine" if cosine else "lsc")
    graphs = [Data(features("bits", n, 3, seed), NO_EDGES) for seed, n in enumerate(sizes)]
    together = transform(Batch.from_data_list(graphs)).edge_index_rewired
    apart = Batch.from_data_list([transform(graph) for graph in graphs]).edge_index_rewired
    assert torch.equal(together, apart)


def test_keeps_the_original_edges_and_their_direction_on_request():
    data = Data(features("real", 30, 6), torch.tensor([[0, 0, 4], [1, 1, 4]]))
    directed = DTPS(2, symmetric=False)(data).edge_index_rewired
    assert pairs(directed) == brute_force(data.x, 2) | {(0, 1), (4, 4)}
    assert directed.size(1) == len(pairs(directed))
    assert is_undirected(DTPS(2)(data).edge_index_rewired)
    assert "edge_index_rewired" not in data


@pytest.mark.parametrize("n", [100, 1000])
def test_identical_nodes_make_no_hub_and_hide_their_order(n):
    edges = DTPS(10)(Data(torch.ones(n, 4), NO_EDGES)).edge_index_rewired
    assert edges[0].bincount().tolist() == [20] * n
    assert homophily(edges, (torch.arange(n) >= n // 2).long()) < 0.56


def test_minesweeper_has_no_hubs(real_data):
    x = HeterophilousGraphDataset(real_data("Minesweeper"), "Minesweeper")[0].x
    assert DTPS(10)(Data(x, NO_EDGES)).edge_index_rewired[0].bincount().max() == 20


@pytest.mark.parametrize(
    ("source", "name", "k", "expected"),
    [
        (Planetoid, "Cora", 2, [61.7, 71.1, 63.3, 71.8]),
        (Planetoid, "CiteSeer", 2, [63.9, 67.0, 64.6, 67.4]),
        (WikipediaNetwork, "Chameleon", 40, [24.3, 23.8, 29.7, 27.7]),
        (WebKB, "Wisconsin", 20, [64.0, 60.6, 66.7, 62.8]),
    ],
)
def test_edge_homophily_on_real_graphs(real_data, source, name, k, expected):
    data = source(real_data(name), name)[0]
    found = [
        100 * homophily(DTPS(k, similarity=measure)(Data(data.x, edges)).edge_index_rewired, data.y)
        for measure in ("cosine", "lsc")
        for edges in (NO_EDGES, data.edge_index)
    ]
    assert found == pytest.approx(expected, abs=0.8)  # Measured with another order of ties.


def test_autocast_changes_nothing():
    data = Data(features("real", 200, 300), NO_EDGES)
    with torch.autocast("cpu"):
        edges = DTPS(3, similarity="lsc", symmetric=False)(data).edge_index_rewired
    assert pairs(edges) == brute_force(data.x, 3)


def test_refuses_what_it_cannot_rank():
    with pytest.raises(InputError, match="has none"):
        DTPS(1)(Data(edge_index=NO_EDGES, num_nodes=3))
    with pytest.raises(InputError, match="NaN"):
        DTPS(1)(Data(torch.full((3, 2), torch.nan), NO_EDGES))
    with pytest.raises(InputError, match="Did you mean cosine"):
        DTPS(1, similarity="cosin")
