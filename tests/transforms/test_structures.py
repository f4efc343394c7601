"""The rivals' preprocessing against NetworkX and brute force, on a batch."""

from itertools import combinations
from math import log2

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

from graphgym_ext.errors import InputError
from graphgym_ext.ops.graphlets import shapes
from graphgym_ext.transforms import (
    CodingTree,
    Graphlets,
    LapPE,
    Partition,
    UnionCoefficients,
    coding_tree,
)

graphs = st.builds(nx.gnm_random_graph, st.integers(1, 9), st.integers(0, 14), st.integers(0, 99))
quick = settings(max_examples=25)


def as_data(graph):
    edges = torch.tensor(list(graph.to_directed().edges), dtype=torch.long).view(-1, 2).T
    return Data(edge_index=edges, num_nodes=len(graph))


def rows(transform, graph):
    """The graph comes second in its batch."""
    batch = transform(Batch.from_data_list([as_data(nx.path_graph(3)), as_data(graph)]))
    return batch[transform.attribute][4 if transform.attribute.startswith("edge") else 3 :]


def shape_of(graph):
    bits = [graph.has_edge(*pair) for pair in combinations(graph, 2)]
    return shapes()[sum(bit << at for at, bit in enumerate(bits))]


def test_the_shapes_are_those_of_the_atlas():
    atlas = [graph for graph in nx.graph_atlas_g()[:53] if len(graph) == 5]
    found = np.stack([shape_of(graph) for graph in atlas])
    assert found.sum(1).tolist() == list(map(nx.is_connected, atlas))
    assert (found.sum(0) == 1).all() and shapes().sum() == 728  # The labelled connected graphs.


@quick
@given(graphs, st.integers(1, 3))
def test_graphlets(graph, hops):
    expected = np.zeros((len(graph), 21))
    for node in graph:
        for nodes in combinations(nx.ego_graph(graph, node, hops), 5):
            expected[node] += shape_of(graph.subgraph(nodes))
    np.testing.assert_array_equal(rows(Graphlets(hops), graph), expected)


def test_too_many_subgraphs_are_refused():
    with pytest.raises(InputError, match="too many subgraphs"):
        rows(Graphlets(), nx.complete_graph(200))


@quick
@given(graphs)
def test_union_coefficients(graph):
    def score(u, v):
        return np.linalg.norm(
            nx.floyd_warshall_numpy(graph.subgraph({*graph[u], *graph[v]})), "nuc"
        )

    arcs = graph.to_directed().edges
    expected = [1 + score(u, v) / sum(score(w, v) for w in graph[v]) for u, v in arcs]
    np.testing.assert_allclose(rows(UnionCoefficients(), graph), expected, rtol=1e-6)


@quick
@given(graphs, st.booleans())
def test_lappe(graph, normalized):
    vectors, values, real = rows(LapPE(4, normalized), graph).double().unbind(2)
    count, laplacian = min(4, len(graph)), nx.laplacian_matrix(graph).toarray().astype(float)
    if normalized:
        laplacian = nx.normalized_laplacian_matrix(graph).toarray()
        np.fill_diagonal(laplacian, 1)
    assert real.sum(1).tolist() == [count] * len(graph)
    np.testing.assert_allclose(values[0, :count], np.linalg.eigvalsh(laplacian)[:count], atol=1e-5)
    np.testing.assert_allclose(laplacian @ vectors.numpy(), values * vectors, atol=1e-5)
    np.testing.assert_allclose(vectors.norm(dim=0), real[0], atol=1e-5)


def test_partitions_cut_between_cliques_and_small_graphs_get_a_part_a_node():
    parts = rows(Partition(4, draws=2), nx.ring_of_cliques(4, 6))[:, 0].view(4, 6)
    assert (parts == parts[:, :1]).all() and sorted(parts[:, 0].tolist()) == [0, 1, 2, 3]
    assert len(rows(Partition(8), nx.path_graph(6)).unique()) == 6
    assert len(rows(Partition(4, draws=5), nx.cycle_graph(60)).unique(dim=1).T) > 1


def greedy(graph):
    """Both greedy steps with no heap. A tree node is its set of leaves."""
    total, parent, joined = 2 * graph.number_of_edges(), {}, {}
    volume, number = lambda c: nx.volume(graph, c), {frozenset([v]): v for v in graph}

    def cost(a, b):
        inside = sum(
            (volume(c) - nx.cut_size(graph, c)) * log2(volume(a | b) / volume(c)) for c in (a, b)
        )
        return (
            inside - 2 * nx.cut_size(graph, a, b) * log2(total / volume(a | b)),
            number[a],
            number[b],
        )

    while len(tops := [c for c in number if c not in parent]) > 1:
        pairs = (pair for pair in combinations(tops, 2) if nx.cut_size(graph, *pair))
        a, b = min(pairs, key=lambda pair: cost(*pair))
        parent[a] = parent[b] = a | b
        joined[a | b], number[a | b] = nx.cut_size(graph, a, b), len(number)
    while long := {
        up for c in parent if len(c) > 1 and parent[c] in parent for up in (c, parent[c])
    }:
        gone = min(long, key=lambda c: (joined[c] * log2(volume(parent[c]) / volume(c)), number[c]))
        above = parent.pop(gone)
        joined[above] += joined[gone]
        parent = {c: above if up == gone else up for c, up in parent.items()}
    return {c for c in parent if parent[c] not in parent}


@quick
@given(
    st.builds(
        nx.connected_watts_strogatz_graph,
        st.integers(5, 14),
        st.just(3),
        st.floats(0, 1),
        seed=st.integers(0, 99),
    )
)
def test_two_levels_are_the_greedy_ones(graph):
    names = coding_tree.clusters(nx.to_scipy_sparse_array(graph))
    assert {frozenset(np.flatnonzero(names == n).tolist()) for n in set(names)} == greedy(graph)


@quick
@given(graphs)
def test_a_tree_nests_and_keeps_to_components(graph):
    small, large = rows(CodingTree(), graph).T.tolist()
    assert len(set(zip(small, large, strict=True))) == len(set(small)) == max(small) + 1
    assert sum(len({large[v] for v in c}) for c in nx.connected_components(graph)) == max(large) + 1


def test_a_tree_finds_cliques_and_their_entropy():
    graph = nx.ring_of_cliques(8, 4)
    matrix, cliques = nx.to_scipy_sparse_array(graph), np.arange(32) // 4
    leaves = sum(d / 112 * log2(14 / d) for _, d in graph.degree)
    assert coding_tree.entropy(matrix, [cliques]) == pytest.approx(leaves + 8 * 2 / 112 * 3)
    levels = list(rows(CodingTree(), graph).T.numpy())
    assert any(
        len(set(zip(level, cliques, strict=True))) == len(set(level)) == 8 for level in levels
    )
    assert coding_tree.entropy(matrix, levels) < coding_tree.entropy(matrix, [cliques])
