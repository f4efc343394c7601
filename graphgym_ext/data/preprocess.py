"""What is done to a corpus once, before any run sees it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from graphgym_ext.data.cache import Cache
from graphgym_ext.data.corpus import Corpus, edge_keys
from graphgym_ext.errors import InputError


@dataclass(frozen=True)
class Step:
    """A transform, and the attribute of its result that is kept, or that replaces the graph."""

    transform: BaseTransform
    attribute: str
    replaces_graph: bool = False


@dataclass(frozen=True)
class Steps:
    """Preprocessing, in the order in which it runs. The ``repr`` names every setting.

    ``categorical`` says, for ``x`` and ``edge_attr``, whether an encoder looks the values up (True)
    or a layer multiplies them (False). Others keep their type.
    """

    undirected: bool = False
    transforms: tuple[Step, ...] = ()
    remove_features: bool = False
    normalize: bool = False
    categorical: tuple[tuple[str, bool], ...] = ()
    device: str = "cpu"


def shape_graph(corpus: Corpus, steps: Steps, cache: Cache) -> Corpus:
    """Runs the steps that read edges. They see the features as loaded."""

    def run(transform: BaseTransform, key: str) -> Tensor:
        x, edge_index = corpus.data.x, corpus.data.edge_index
        graphs = Data(x=x, edge_index=edge_index, batch=corpus.batch)
        return cache.get(
            type(transform).__name__,
            (transform, x, edge_index, corpus.slices["x"]),
            lambda: transform(graphs.to(steps.device))[key].cpu(),
        )

    if steps.undirected:
        edges = corpus.data.edge_index
        codes = _codes(torch.cat([edges, edges.flip(0)], dim=1), corpus.num_nodes).unique()
        corpus = _with_edges(
            corpus, torch.stack([codes // corpus.num_nodes, codes % corpus.num_nodes])
        )
    for step in sorted(steps.transforms, key=lambda step: not step.replaces_graph):
        value = run(step.transform, step.attribute)
        if step.replaces_graph:
            corpus = _with_edges(corpus, value)
        else:
            corpus = corpus.with_values(**{step.attribute: value})
    return corpus


def shape_features(corpus: Corpus, steps: Steps) -> Corpus:
    """Runs the steps that change features."""
    if steps.remove_features:
        corpus = corpus.with_values(x=torch.ones(corpus.num_nodes, 1))
    for key, categorical in steps.categorical:
        if key in corpus.data:
            value = corpus.data[key]
            if categorical and ((value != value.long()) | (value < 0)).any():
                raise InputError(
                    f"The encoder looks {key} up in a table, but {corpus.name} has values there "
                    "that are not category numbers. Use a linear encoder, or none."
                )
            corpus = corpus.with_values(**{key: value.long() if categorical else value.float()})
    if steps.normalize:
        x = corpus.data.x
        if not x.is_floating_point():
            raise InputError("dataset.normalize_features cannot scale an encoder's categories.")
        corpus = corpus.with_values(x=torch.nn.functional.normalize(x, p=1, dim=1))
    return corpus


def _codes(edge_index: Tensor, num_nodes: int) -> Tensor:
    return edge_index[0] * num_nodes + edge_index[1]


def _with_edges(corpus: Corpus, edge_index: Tensor) -> Corpus:
    """Replaces the edges. Each takes the features that it or its reverse had, if any."""
    values = {"edge_index": edge_index}
    if keys := edge_keys(corpus.data):
        old = corpus.data.edge_index
        # A last code, above all others, stands for every edge that is new.
        known = _codes(torch.cat([old, old.flip(0)], dim=1), corpus.num_nodes)
        known, order = torch.cat([known, torch.tensor([corpus.num_nodes**2])]).sort(stable=True)
        wanted = _codes(edge_index, corpus.num_nodes)
        place = torch.searchsorted(known, wanted)
        source = order[place].where(known[place] == wanted, order[-1])
        for key in keys:
            value = corpus.data[key]
            blank = value.new_full((1, *value.shape[1:]), key == "edge_weight")
            values[key] = torch.cat([value, value, blank])[source]
    return corpus.with_values(**values)
