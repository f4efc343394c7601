"""What is done to a corpus once, before any run sees it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import index_to_mask, scatter

from graphgym_ext.data import fitting, molecules
from graphgym_ext.data.cache import Cache
from graphgym_ext.data.corpus import Corpus, edge_keys
from graphgym_ext.data.fitting import ColumnFit, Fit
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.ops.edges import carry_over, edge_codes
from graphgym_ext.ops.features import pack, packed_rows

_only_flags = WeakIdKeyDictionary()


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
    or a layer multiplies them (False). Others keep their type. ``scaled`` says what is put on
    one scale, ``weighted`` whether edges carry messages by their weights, and ``recode`` whether
    molecules get OGB's numbers.
    """

    undirected: bool = False
    weighted: bool = False
    recode: bool = False
    scaled: tuple[str, ...] = ()
    count_classes: bool = False
    transforms: tuple[Step, ...] = ()
    remove_features: bool = False
    normalize: bool = False
    categorical: tuple[tuple[str, bool], ...] = ()
    device: str | None = None


def shape_edges(corpus: Corpus, steps: Steps) -> Corpus:
    """Runs the steps that need nothing fitted: it merges repeated edges, and adds reverses."""
    corpus = molecules.with_ogb_numbers(corpus) if steps.recode else corpus
    weighted = steps.weighted and "edge_weight" in corpus.data
    if weighted:
        weight = corpus.data.edge_weight
        if weight.numel() != len(weight) or not ((weight >= 0) & weight.isfinite()).all():
            raise InputError(
                f"{corpus.name}: edge_weight must hold one number from 0 up for each edge. To "
                "leave it unused, set dataset.weight_column to none."
            )
        corpus = corpus.with_values(edge_weight=weight.flatten().float())
    if weighted or (corpus.own and steps.undirected):
        corpus = _without_repeats(corpus, weighted)
    if steps.undirected:
        edges, count = corpus.data.edge_index, corpus.num_nodes
        codes, at = edge_codes(torch.cat([edges, edges.flip(0)], 1), count).unique(True, True)
        before, corpus = corpus, _with_edges(corpus, torch.stack([codes // count, codes % count]))
        if weighted:
            weight = before.data.edge_weight
            both = torch.cat([weight, weight * (edges[0] != edges[1])])
            corpus = corpus.with_values(edge_weight=scatter(both, at, dim_size=len(codes)))
    if weighted and "weight" in (names := corpus.columns.get("edge_attr", [])):
        features = corpus.data.edge_attr.clone()
        features[:, names.index("weight")] = corpus.data.edge_weight
        corpus = corpus.with_values(edge_attr=features)
    return corpus


def learn(corpus: Corpus, split: Split, steps: Steps) -> Fit:
    """Fits on the training part alone."""
    y = split.attrs.get("edge_label", corpus.data.y)[split.train]
    regression = corpus.kind == "regression"
    targets = fitting.fit_targets(y) if regression and "targets" in steps.scaled else None
    counted = steps.count_classes and not regression
    counts = fitting.count_classes(y, len(corpus.class_names or ())) if counted else None
    fit = Fit(targets=targets, class_counts=counts)
    if not (corpus.own or steps.weighted or "features" in steps.scaled):
        return fit

    nodes = torch.ones(corpus.num_nodes, dtype=torch.bool)
    if corpus.task == "node":
        nodes = index_to_mask(split.train, corpus.num_nodes)
    elif corpus.task == "graph" or split.graphs:
        graphs = split.graphs.get("train", split.train)
        nodes = index_to_mask(graphs, corpus.num_graphs)[corpus.batch]
    rows = {"x": nodes, "edge_attr": nodes[corpus.data.edge_index].any(0)}
    if steps.weighted and "edge_weight" in corpus.data:
        mean = corpus.data.edge_weight[rows["edge_attr"]].double().mean().nan_to_num(0)
        fit = replace(fit, mean_weight=float(mean) or 1.0)
    for key, chosen in rows.items():
        made = key == "x" and corpus.degree_features
        if key not in corpus.data or made or dict(steps.categorical).get(key):
            continue
        fit.columns[key], needed = _fit_columns(corpus, key, chosen, steps)
        fit = fit if needed else replace(fit, idle=(*fit.idle, key))
    return fit


def _fit_columns(corpus: Corpus, key: str, chosen: Tensor, steps: Steps) -> tuple[ColumnFit, bool]:
    """Returns a matrix's fit, and whether it changes anything."""
    values, names = corpus.data[key], corpus.categories.get(key, {})
    if values not in _only_flags:
        _only_flags[values] = all(((b == 0) | (b == 1)).all() for b in values.split(4096))
    if _only_flags[values] and not names:
        return fitting.fit_flags(values, chosen), False
    scales = torch.full((values.size(1),), "features" in steps.scaled)
    foreign = key not in dict(steps.categorical)
    if foreign or molecules.has_atom_numbers(corpus):
        # Someone else's encoder or model may look whole numbers up.
        scales &= ~((values[chosen] % 1 == 0) & (values[chosen] >= 0)).all(0)
        names = {} if foreign and corpus.smiles else names
    fit = fitting.fit_columns(values, chosen.nonzero()[:, 0], names, scales)
    if corpus.own and key not in corpus.columns:
        fit = fitting.without_row_numbers(fit, values)
    changes = (fit.shift != 0).any() or (fit.scale != 1).any() or values.isnan().any()
    return fit, bool(names or changes)


def shape_graph(corpus: Corpus, steps: Steps, cache: Cache) -> Corpus:
    """Runs the transforms. They see features that are fitted, but not yet normalised by row."""

    def run(transform: BaseTransform, key: str) -> Tensor:
        x, edge_index = corpus.data.x, corpus.data.edge_index
        graphs = Data(x=x, edge_index=edge_index, batch=corpus.batch)
        return cache.get(
            type(transform).__name__,
            (transform, x, edge_index, corpus.slices["x"]),
            lambda: transform(graphs.to(device) if (device := steps.device) else graphs)[key].cpu(),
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
        if key in corpus.data and (categorical or not packed_rows(corpus.data[key])):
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
        col, value = packed_rows(x) or (None, x)
        value = torch.nn.functional.normalize(value, p=1, dim=1)
        corpus = corpus.with_values(x=value if col is None else pack(col, value, x.size(1)))
    return corpus


def _without_repeats(corpus: Corpus, weighted: bool) -> Corpus:
    """Repeats add their weights, average their numbers, and keep their first categories."""
    edges, data = corpus.data.edge_index, corpus.data
    codes, at = edge_codes(edges, corpus.num_nodes).unique(return_inverse=True)
    if len(codes) == len(at):
        return corpus
    first = scatter(torch.arange(len(at)), at, reduce="min")
    values = {key: data[key][first] for key in edge_keys(data)}
    if weighted:
        values["edge_weight"] = scatter(data.edge_weight, at)
    if data.edge_attr is not None and data.edge_attr.is_floating_point():
        known = scatter((~data.edge_attr.isnan()).float(), at)
        mean = scatter(data.edge_attr.nan_to_num(0), at) / known
        categories = list(corpus.categories.get("edge_attr", ()))
        mean[:, categories] = values["edge_attr"][:, categories]
        values["edge_attr"] = mean
    return corpus.with_values(edge_index=edges[:, first], **values)


def _with_edges(corpus: Corpus, edge_index: Tensor) -> Corpus:
    """Replaces the edges. Each takes the values that it or its reverse had, if any."""
    old, count = corpus.data.edge_index, corpus.num_nodes
    values = {
        key: carry_over(corpus.data[key], old, edge_index, count, key.endswith("weight"))
        for key in edge_keys(corpus.data)
    }
    return corpus.with_values(edge_index=edge_index, **values)
