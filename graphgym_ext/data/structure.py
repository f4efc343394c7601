"""Features and labels that are measures of a graph's structure, under GraphGym's names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import networkx as nx
import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from torch_geometric.data import Data

from graphgym_ext.data.cache import Cache
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.transforms.each_graph import simple_graph

MAX_NODES = 10_000  # Of a graph whose shortest paths are all needed.
FORMS = ("original", "position", "balanced", "equal_width", "bounded")


def clustering(graph: csr_array) -> np.ndarray:
    degree = graph.sum(1)
    return ((graph @ graph) * graph).sum(1) / (degree * (degree - 1)).clip(1)


def _small(graph: csr_array) -> csr_array:
    if graph.shape[0] > MAX_NODES:
        raise InputError(f"Measures of shortest paths take graphs of up to {MAX_NODES:,} nodes.")
    return graph


def _paths(graph: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Returns each node's sum of distances, and the nodes that it reaches, itself included."""
    distances = shortest_path(_small(graph), unweighted=True)
    return distances.sum(1, where=np.isfinite(distances)), np.isfinite(distances).sum(1)


def mean_path(graph: csr_array) -> np.ndarray:
    total, reached = _paths(graph)
    return np.array([total.sum() / max(1, (reached - 1).sum())])


def _by_networkx(measure: Callable[[nx.Graph], dict], graph: csr_array) -> np.ndarray:
    found = measure(nx.from_scipy_sparse_array(graph))
    return np.array([found[node] for node in range(graph.shape[0])])


MEASURES: dict[str, Callable[[csr_array], np.ndarray]] = {
    "node_const": lambda graph: np.ones(graph.shape[0]),
    "node_onehot": lambda g: np.random.RandomState([*g.indptr, *g.indices]).permutation(g.shape[0]),
    "node_degree": lambda graph: graph.sum(1),
    "node_clustering_coefficient": clustering,
    "node_pagerank": lambda graph: _by_networkx(nx.pagerank, graph),
    "node_betweenness_centrality": lambda g: _by_networkx(nx.betweenness_centrality, _small(g)),
    "node_path_len": lambda graph: np.divide(*_paths(graph)),
    "graph_path_len": mean_path,
    "graph_clustering_coefficient": lambda graph: clustering(graph).mean(keepdims=True),
}


@dataclass(frozen=True)
class Augmenting:
    """Measures to add as features, with their widths, and one to predict, in so many classes."""

    features: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()
    form: str = "original"
    label: str = ""
    classes: int = 0

    def check(self, task: str, regression: bool) -> None:
        named = [("feature", name, "node_") for name in self.features]
        for what, name, prefix in named + [("label", self.label, f"{task}_")] * bool(self.label):
            if task not in ("node", "graph"):
                raise InputError(f"dataset.augment_{what} would give the held-out links away.")
            if name not in (valid := [known for known in MEASURES if known.startswith(prefix)]):
                raise InputError(
                    f"dataset.augment_{what} cannot be {name!r}. {suggest(name, valid)}"
                )
        if self.label and self.label in self.features:
            raise InputError(f"{self.label} cannot be both a feature and the label.")
        widths = self.widths[: len(self.features)]
        if self.form != "original" and sum(width >= 2 for width in widths) < len(self.features):
            raise InputError(
                "dataset.augment_feature_dims needs a width from 2 up for each feature."
            )
        if self.label and not regression and self.classes < 2:
            raise InputError("dataset.augment_label_dims must give at least 2 classes.")


def augment(corpus: Corpus, wanted: Augmenting, regression: bool, cache: Cache) -> Corpus:
    """Scales and bins come from the whole dataset, since they define it."""

    def measure(name: str) -> np.ndarray:
        def compute() -> torch.Tensor:
            graph = simple_graph(
                Data(edge_index=corpus.data.edge_index, num_nodes=corpus.num_nodes)
            )
            parts = (
                MEASURES[name](graph[a:b, a:b]) for a, b in pairwise(corpus.slices["x"].tolist())
            )
            return torch.from_numpy(np.concatenate(list(parts))).double()

        return cache.get(
            "structure", (name, corpus.data.edge_index, corpus.slices["x"]), compute
        ).numpy()

    widths = wanted.widths or [0] * len(wanted.features)
    columns = [
        _encoded(measure(n), wanted.form, w) for n, w in zip(wanted.features, widths, strict=False)
    ]
    if columns:
        own = [] if corpus.data.x is None else [corpus.data.x]
        if not all(x.is_floating_point() for x in own):
            raise InputError("dataset.augment_feature cannot join features that are categories.")
        corpus = corpus.with_values(x=torch.cat([*own, *columns], 1))
    if not wanted.label:
        return corpus
    values = measure(wanted.label)
    y = _encoded(values, "original", 1) if regression else _bins(values, "balanced", wanted.classes)
    by_graph = wanted.label.startswith("graph_")
    slices = corpus.slices | {"y": torch.arange(len(y) + 1) if by_graph else corpus.slices["x"]}
    parts = corpus.parts if corpus.parts is not None and corpus.parts.size(1) == len(y) else None
    return replace(corpus, slices=slices, parts=parts, class_names=None, metric="").with_values(y=y)


def _bins(values: np.ndarray, form: str, count: int) -> torch.Tensor:
    edges = {
        "balanced": np.unique(np.sort(values)[np.arange(count) * len(values) // count]),
        "equal_width": np.linspace(values.min(), values.max(), count),
        "bounded": np.arange(count),
    }
    return torch.from_numpy(np.digitize(values, edges[form]) - 1)


def _encoded(values: np.ndarray, form: str, width: int) -> torch.Tensor:
    if form == "original":
        return torch.from_numpy(values).float()[:, None]
    if form != "position":
        return torch.nn.functional.one_hot(_bins(values, form, width), width).float()
    half = width // 2
    angles = (values * width / 2 / (values.max() or 1))[:, None] / 1e4 ** (np.arange(half) / half)
    return torch.from_numpy(np.hstack([np.cos(angles), np.sin(angles)])).float()
