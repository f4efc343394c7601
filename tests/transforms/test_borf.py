import networkx as nx
import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch_geometric.data import Batch, Data
from torch_geometric.utils import from_networkx, is_undirected

from graphgym_ext.errors import InputError
from graphgym_ext.transforms import BORF, borf
from graphgym_ext.transforms.borf import Curvature


def curvature_of(graph):
    return Curvature(np.array(graph.edges), len(graph))


def linear_program(graph, u, v):
    hops = np.array([[nx.shortest_path_length(graph, p, q) for q in graph[v]] for p in graph[u]])
    m, n = hops.shape
    sums = np.vstack([np.kron(np.eye(m), np.ones(n)), np.kron(np.ones(m), np.eye(n))])
    return 1 - linprog(hops.ravel(), A_eq=sums, b_eq=[1 / m] * m + [1 / n] * n).fun


def test_known_curvatures():
    assert curvature_of(nx.complete_graph(6)).of(0) == pytest.approx(4 / 5)
    assert curvature_of(nx.cycle_graph(9)).of(0) == pytest.approx(0)


@pytest.mark.parametrize("graph", [nx.karate_club_graph(), nx.gnm_random_graph(30, 45, seed=1)])
def test_pruned_search_finds_the_extremes_of_a_linear_program(graph):
    exact = np.array([linear_program(graph, u, v) for u, v in graph.edges])
    found = curvature_of(graph)
    assert exact[found.lowest(5)] == pytest.approx(np.sort(exact)[:5])
    assert exact[found.highest(5)] == pytest.approx(-np.sort(-exact)[:5])
    assert len(found.known) < len(exact)
    assert [found.of(edge) for edge in range(len(exact))] == pytest.approx(exact)
    assert (found.lower - 1e-9 <= exact).all() and (exact <= found.upper + 1e-9).all()


def test_bypasses_the_bridge_and_thins_the_cliques():
    graph = nx.barbell_graph(5, 0)
    edges = BORF(1, add=1, remove=2)(from_networkx(graph)).edge_index_rewired
    after = nx.Graph(edges.T.tolist())
    ((p, q),) = after.edges - graph.edges
    assert is_undirected(edges) and (p < 5) != (q < 5)
    assert len(graph.edges - after.edges) == 2 and after.has_edge(4, 5)


def test_no_budget_changes_nothing():
    data = from_networkx(nx.path_graph(5))
    assert torch.equal(BORF(2, 0, 0)(data).edge_index_rewired, data.edge_index)


def test_batch_of_odd_graphs_equals_one_at_a_time():
    edges = ([[0], [0]], [[], []], [[0, 0, 1], [1, 1, 2]], [[0, 1, 2, 3], [1, 2, 3, 4]])
    graphs = [Data(edge_index=torch.tensor(e, dtype=torch.long), num_nodes=5) for e in edges]
    transform = BORF(3, 2, 1)
    apart = Batch.from_data_list([transform(graph) for graph in graphs])
    together = transform(Batch.from_data_list(graphs))
    assert torch.equal(together.edge_index_rewired, apart.edge_index_rewired)


def test_refuses_past_its_limits(monkeypatch):
    with pytest.raises(InputError, match="50,000 nodes"):
        BORF()(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=50_001))
    monkeypatch.setattr(borf, "MAX_WORK", 100)
    with pytest.raises(InputError, match="products of degrees"):
        BORF()(from_networkx(nx.complete_graph(9)))
