"""Datasets that need no download."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import grid, remove_self_loops, subgraph, to_undirected

from graphgym_ext.data import structure
from graphgym_ext.errors import InputError
from graphgym_ext.ops.similarity import most_similar

MAX_ENTRIES = 10**9


def digits() -> Data:
    """scikit-learn's 1,797 digits, each joined to the 10 images nearest in cosine."""
    pixels, y = _digits()
    edge_index = to_undirected(most_similar(pixels, 10, similarity="cosine"))
    return Data(x=pixels / 16, edge_index=edge_index, y=y)


def digit_graphs() -> list[Data]:
    """One graph a digit: inked pixels, with their ink, row and column, joined where they touch."""
    pixels, y = _digits()
    touching = remove_self_loops(grid(8, 8)[0])[0]
    place = torch.arange(64)
    position = torch.cat([torch.eye(8)[place // 8], torch.eye(8)[place % 8]], dim=1)
    return [
        Data(
            x=torch.cat([image[:, None] / 16, position], dim=1)[image > 4],
            edge_index=subgraph(image > 4, touching, relabel_nodes=True)[0],
            y=label[None],
        )
        for image, label in zip(pixels, y, strict=True)
    ]


def small_worlds() -> list[Data]:
    """Watts-Strogatz graphs, as in "Design Space for Graph Neural Networks" (You et al.)."""
    return _spread_out(
        lambda rng: nx.connected_watts_strogatz_graph(
            64, 2 * rng.randint(2, 11), rng.random(), seed=rng
        )
    )


def scale_free() -> list[Data]:
    """Holme-Kim graphs, likewise."""
    return _spread_out(
        lambda rng: nx.powerlaw_cluster_graph(64, rng.randint(2, 11), rng.random(), rng)
    )


def _spread_out(draw: Callable[[Random], Any]) -> list[Data]:
    """Keeps 256 of 2,048 draws, spread evenly over 8 x 8 bins of clustering and path length."""
    rng, seen, ranked = Random(0), Counter[tuple[int, ...]](), []
    for _ in range(2048):
        graph = nx.to_scipy_sparse_array(draw(rng), range(64))
        cell = (
            int(np.digitize(structure.clustering(graph).mean(), np.linspace(0.3, 0.6, 7))),
            int(np.digitize(structure.mean_path(graph)[0], np.linspace(1.8, 3, 7))),
        )
        seen[cell] += 1
        ranked.append((seen[cell], torch.from_numpy(np.stack(graph.nonzero())).long()))
    ranked.sort(key=lambda pair: pair[0])
    return [Data(x=torch.ones(64, 1), edge_index=edges) for _, edges in ranked[:256]]


BUILDERS: dict[str, Callable[[], Any]] = {
    "Digits": digits,
    "DigitGraphs": digit_graphs,
    "SmallWorld": small_worlds,
    "ScaleFree": scale_free,
}


def _digits() -> tuple[Tensor, Tensor]:
    from sklearn.datasets import load_digits

    pixels, y = load_digits(return_X_y=True)
    return torch.from_numpy(pixels).float(), torch.from_numpy(y).long()


@dataclass(frozen=True)
class CSBM:
    """A contextual stochastic block model.

    An edge stays within its class with probability ``homophily``. Each class has its own share
    of the features, and a feature is ``|noise + signal|`` there and ``|noise|`` elsewhere.
    """

    nodes: int = 1000
    classes: int = 4
    features: int = 64
    degree: float = 8.0
    homophily: float = 0.5
    signal: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.nodes < 2 * self.classes or self.features < self.classes:
            raise InputError("CSBM needs two nodes and one feature for each of csbm.classes.")
        if self.nodes * (self.features + 4 * self.degree) > MAX_ENTRIES:
            raise InputError(f"This CSBM would hold more than {MAX_ENTRIES:,} numbers.")

    def sample(self) -> Data:
        rng = np.random.RandomState(self.seed)
        y = rng.permutation(self.nodes) % self.classes
        # Features come first, so that a sweep of the homophily keeps them.
        x = rng.standard_normal((self.nodes, self.features)).astype(np.float32)
        x += self.signal * (np.arange(self.features) % self.classes == y[:, None])

        count = round(self.nodes * self.degree / 2)
        source = rng.randint(self.nodes, size=count)
        away = rng.randint(1, self.classes, size=count) * (rng.rand(count) >= self.homophily)
        wanted = (y[source] + away) % self.classes
        sizes = np.bincount(y)
        place = (np.cumsum(sizes) - sizes)[wanted] + rng.randint(sizes[wanted])
        edges = torch.from_numpy(np.stack([source, np.argsort(y, kind="stable")[place]]))
        edge_index = to_undirected(remove_self_loops(edges)[0], num_nodes=self.nodes)
        return Data(x=torch.from_numpy(np.abs(x)), edge_index=edge_index, y=torch.from_numpy(y))
