"""SEP's tree of height three, which greedily lowers a graph's structural entropy."""

import heapq
from collections import Counter
from itertools import pairwise
from math import log2

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from graphgym_ext.transforms.each_graph import EachGraph


class CodingTree(EachGraph):
    """``tree`` is ``[N, 2]``: each node's cluster, and the larger one that holds it.

    Both are numbered from 0 within a graph, and neither spans two of its components.
    """

    attribute = "tree"

    def rows(self, graph: csr_array) -> np.ndarray:
        tree, components = np.zeros((graph.shape[0], 2), np.int64), connected_components(graph)[1]
        taken = np.zeros(2, np.int64)
        for component in range(components.max() + 1):
            nodes = np.flatnonzero(components == component)
            tree[nodes] = taken + (_levels(graph[nodes][:, nodes]) if len(nodes) > 1 else 0)
            taken = tree[nodes].max(0) + 1
        return tree


def _levels(graph: csr_array) -> np.ndarray:
    """Takes two levels, and adds a third below or above, whichever saves more for each unit."""
    middle, size = clusters(graph), graph.shape[0]
    count, below = middle.max() + 1, np.zeros(size, np.int64)
    for cluster in range(count):
        nodes = np.flatnonzero(middle == cluster)
        own = clusters(graph[nodes][:, nodes]) if len(nodes) > 2 else np.arange(len(nodes))
        below[nodes] = below.max() + 1 + own
    below -= 1
    member = csr_array((np.ones(size), (middle, np.arange(size))))
    above = clusters(member @ graph @ member.T)[middle] if count > 2 else middle
    before = entropy(graph, [middle])
    gain_below = (before - entropy(graph, [below, middle])) / size
    gain_above = (before - entropy(graph, [middle, above])) / count
    return np.stack([middle, above] if gain_above > gain_below + 1e-12 else [below, middle], 1)


def entropy(graph: csr_array, levels: list[np.ndarray]) -> float:
    """Returns the structural entropy of the tree with these clusters, from the finest up."""
    degree, edges, size = graph.sum(1), graph.tocoo(), graph.shape[0]
    chain, total = [np.arange(size), *levels, np.zeros(size, np.int64)], 0.0
    for own, parent in pairwise(chain):
        inner, outer = (np.bincount(level, degree)[level][edges.row] for level in (own, parent))
        total += (edges.data * (own[edges.row] != own[edges.col]) * np.log2(outer / inner)).sum()
    return total / degree.sum()


def clusters(graph: csr_array) -> np.ndarray:
    """Returns each node's cluster in a tree of height two. A loop is weight within a node."""
    size = graph.shape[0]
    volume, joined, parent = _merge(graph)
    inner: dict[int, set[int]] = {node: set() for node in range(size, len(parent))}
    for node in inner:
        if parent[node] >= 0:
            inner[parent[node]].add(node)

    def entry(node: int) -> tuple[float, int]:
        return joined[node] * log2(volume[parent[node]] / volume[node]), node

    heap = [entry(node) for node in inner if parent[node] >= 0]
    heapq.heapify(heap)
    while heap:
        cost, node = heapq.heappop(heap)
        above = parent[node]
        if node not in inner or cost != entry(node)[0] or not (inner[node] or parent[above] >= 0):
            continue
        joined[above] += joined[node]
        children = inner.pop(node)
        inner[above] = inner[above] - {node} | children
        for child in children:
            parent[child] = above
        for changed in (*children, *[above] * (parent[above] >= 0)):
            heapq.heappush(heap, entry(changed))
    for node in reversed(range(len(parent))):  # A parent's number is above its children's.
        if parent[node] >= 0 and parent[node] not in inner:
            parent[node] = parent[parent[node]]
    names = [up if up >= 0 and parent[up] >= 0 else leaf for leaf, up in enumerate(parent[:size])]
    return np.unique(names, return_inverse=True)[1]


def _merge(graph: csr_array) -> tuple[list[float], list[float], list[int]]:
    """Joins neighbours in pairs. Returns each tree node's volume, joining weight and parent."""
    volume, inside = graph.sum(1).tolist(), graph.diagonal().tolist()
    total, joined, parent = sum(volume), [0.0] * len(volume), [-1] * len(volume)
    near = [Counter[int]() for _ in volume]
    for a, b, weight in zip(
        *(part.tolist() for part in (*graph.tocoo().coords, graph.data)), strict=True
    ):
        if a != b:
            near[a][b] = weight

    def entry(a: int, b: int) -> tuple[float, int, int]:
        both = volume[a] + volume[b]
        cost = inside[a] * log2(both / volume[a]) + inside[b] * log2(both / volume[b])
        return cost - 2 * near[a][b] * log2(total / both), a, b

    heap = [entry(a, b) for a, others in enumerate(near) for b in others if a < b]
    heapq.heapify(heap)
    while heap:
        _, a, b = heapq.heappop(heap)
        if max(parent[a], parent[b]) >= 0:
            continue
        new = parent[a] = parent[b] = len(parent)
        parent.append(-1)
        joined.append(near[a][b])
        volume.append(volume[a] + volume[b])
        inside.append(inside[a] + inside[b] + 2 * near[a][b])
        near.append(Counter({c: w for c, w in (near[a] + near[b]).items() if parent[c] < 0}))
        for other, weight in near[new].items():
            near[other][new] = weight
            heapq.heappush(heap, entry(other, new))
    return volume, joined, parent
