"""A config's corpus, its splits, and the corpus as prepared for each."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data.data import Data, DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from graphgym_ext.config import dataset as keys
from graphgym_ext.config.dataset import other_loaders
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data import catalogue, files, groups, preprocess, structure
from graphgym_ext.data.cache import digest, remember, seeded
from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.fitting import Fit
from graphgym_ext.data.links import split_links
from graphgym_ext.data.splits import Split, make_split, uses_own
from graphgym_ext.data.task import as_task, as_unlabelled, is_text, with_classes_swapped
from graphgym_ext.errors import InputError, suggest

_corpora: dict[Any, Any] = {}
_remember = partial(remember, _corpora, 8)
_prepared: dict[str, Corpus] = {}

# What OGB's and PyG's processed files hold, which torch.load refuses by default.
_GRAPHS = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]
# Somebody else's loader may read any key but these.
_NOT_DATA = ("gnn", "model", "optim", "train", "bn", "share", "out_dir", "run_dir")


def data_key(config: Config) -> str:
    """Returns a hash of the config's data and preprocessing, without loading anything."""
    return digest(_source_key(config), keys.steps(config))


def load_corpus(config: Config) -> Corpus:
    """Returns the config's dataset as loaded."""
    return _remember(_source_key(config), lambda: _load(config))


def load_data(
    config: Config, repeat: int = 0, seed: int | None = None, schema: dict[str, Any] | None = None
) -> tuple[Corpus, Split]:
    """Returns the split of one of a design's runs, and the corpus as prepared for it.

    ``seed`` stands in for the config's, and a trained model's ``schema`` for what would be fitted.
    """
    seed, loaded = config["seed"] if seed is None else seed, load_corpus(config)
    steps, source = keys.steps(config), _source_key(config)
    graph, split = _draw(config, loaded, seed, repeat)
    names = schema["class_names"] if schema else _class_order(config, loaded, seed)

    def shape() -> Corpus:
        named = graph if names == graph.class_names else with_classes_swapped(graph)
        return preprocess.shape_edges(named, steps)

    # Rewiring and encodings read edges, so a link task's must follow the removal of those held out.
    links = loaded.task == "link_pred"
    key = digest(source, replace(steps, transforms=()), names, *[graph.data.edge_index] * links)
    shaped = shape() if links else _remember(key, shape)
    fit = _stored_fit(schema) if schema else preprocess.learn(shaped, split, steps)
    view = digest(key, steps, loaded.fingerprint, *fit.of_inputs())
    prepared = remember(_prepared, 3, view, lambda: _finish(config, shaped, fit))
    return replace(prepared, fit=fit, view=view), split


def load_split(config: Config, repeat: int) -> Split:
    """Returns the split of :func:`load_data`, without preparing anything for it."""
    return _draw(config, load_corpus(config), config["seed"], repeat)[1]


def load_unlabelled(config: Config, data: Any, schema: dict[str, Any]) -> Corpus:
    """Prepares the user's files, or PyG's objects, for a model that was trained on ``schema``."""
    if config["dataset"]["augment_feature"]:
        raise InputError(
            "dataset.augment_feature is scaled to its dataset, so it takes no new data."
        )
    if schema["task"] == "link_pred":
        raise InputError("A link model scores pairs of its own graph: use --pairs, not --data.")
    reading, fit = keys.reading(config), replace(_stored_fit(schema), idle=())
    if isinstance(data, str | Path):
        read = files.read_files(files.locate(str(data)), reading, like=schema)
    else:
        read = replace(from_pyg(data), name="The data")
    read = replace(read, own=keys.is_own(config))
    corpus = _named_errors(read, lambda: as_unlabelled(read, schema, reading))
    corpus = preprocess.shape_edges(corpus, keys.steps(config))
    notes = _named_errors(corpus, lambda: fit.check(corpus))
    corpus = _finish(config, corpus, fit)
    for key, item in (("dim_in", "node"), ("edge_dim", "edge")):
        if (width := corpus.schema()[key]) != schema[key]:
            raise InputError(
                f"{read.name} has {width} {item} features; the model reads {schema[key]}."
            )
    return replace(corpus, fit=fit, notes=(*corpus.notes, *notes))


def _stored_fit(schema: dict[str, Any]) -> Fit:
    return Fit.from_dict(schema["fit"]) if schema.get("fit") else Fit()


def _finish(config: Config, corpus: Corpus, fit: Fit) -> Corpus:
    on_gpu = config["accelerator"] != "cpu" and torch.cuda.is_initialized()
    steps = replace(keys.steps(config), device="cuda" if on_gpu else None)  # It changes no result.
    corpus = preprocess.shape_graph(fit.apply(corpus), steps, keys.cache(config))
    return preprocess.shape_features(corpus, steps)


def _draw(config: Config, corpus: Corpus, seed: int, repeat: int) -> tuple[Corpus, Split]:
    """Returns one repeat's split, and the graph that is left for the model to see."""
    rule, first_release = keys.split_rule(config), keys.is_first_release(config)
    if first_release and uses_own(corpus, rule):
        rule = replace(rule, transductive=True)
    if corpus.task == "link_pred":
        corpus, split = split_links(corpus, rule, keys.link_rule(config), seed, repeat)
    else:
        split = make_split(corpus, rule, seed, repeat)
    return corpus, replace(split, graphs={}) if first_release else split


def _class_order(config: Config, corpus: Corpus, seed: int) -> list[str] | None:
    """Returns the class names with the positive one last. Every repeat gets the first's choice."""
    names, wanted = corpus.class_names or [], config["dataset"]["positive_class"]
    if wanted and (corpus.kind != "binary" or corpus.task == "link_pred"):
        raise InputError("dataset.positive_class needs nodes or graphs of two classes.")
    if wanted:
        same = [n for n in names if n == wanted] or [
            n for n in names if n.lower() == wanted.lower()
        ]
        if not same:
            raise InputError(f"dataset.positive_class is {wanted!r}. {suggest(wanted, names)}")
        return sorted(names, key=lambda name: name == same[0])
    if not (corpus.own and corpus.kind == "binary" and is_text(names)):
        return corpus.class_names
    first = make_split(corpus, replace(keys.split_rule(config), index=0), seed, 0)
    return names[::-1] if corpus.data.y[first.train].float().mean() > 0.5 else names


def ask_other_loaders(config: Config) -> Any:
    """Returns the first answer of the user's loaders and those of other plugins, if any."""
    format, name, folder = (config["dataset"][key] for key in ("format", "name", "dir"))
    for loader in other_loaders():
        try:
            with live(config), seeded(config["seed"]), torch.serialization.safe_globals(_GRAPHS):
                graphs = loader(format, name, folder)
        except ValueError as error:
            # GraphGPS's loader raises where it should decline.
            if not keys.knows(config):
                raise
            logging.getLogger(__name__).info("%s declined %s: %s", loader, name, error)
            continue
        if graphs is not None:
            return graphs
    return None


def _given(config: Config) -> Corpus:
    if (name := config["dataset"]["name"]) not in keys.IN_MEMORY:
        raise InputError(
            f"The dataset {name} was an object in Python, and is not stored. Give it to study.grid "
            "again, or save it with torch.save and name the file under dataset.format files."
        )
    return keys.IN_MEMORY[name]


def _source_key(config: Config) -> str:
    dataset = config["dataset"]
    names = ("format", "name", "dir", "task_type", "arguments")
    parts = [*(dataset[key] for key in names), keys.reading(config), _grouping(config)]
    parts += filter(None, [keys.augmenting(config)])
    if keys.is_in_memory(config):
        return digest(*parts, _given(config).fingerprint)
    if other_loaders():
        parts += [other_loaders(), {key: config[key] for key in config if key not in _NOT_DATA}]
    if keys.is_files(config):
        parts.append(files.version(keys.path(config)))
    elif dataset["name"].lower() == "csbm":
        parts.append(keys.csbm(config))
    return digest(*parts)


def _grouping(config: Config) -> groups.Grouping:
    dataset, own = config["dataset"], keys.is_own(config)
    mode, column = dataset["split_mode"], dataset["group_column"]
    asked = "scaffold" in (mode, column)
    return groups.Grouping(
        copies=own and column != "none",
        scaffolds=asked or (own and not column and not dataset["redraw_split"] and mode != "time"),
        needs_scaffolds=asked,
        acyclic_as_one=mode == "scaffold",
        inductive=not dataset["transductive"],
    )


def _load(config: Config) -> Corpus:
    dataset, cache, reading = config["dataset"], keys.cache(config), keys.reading(config)
    if keys.is_in_memory(config):
        corpus = _given(config)
    elif (graphs := ask_other_loaders(config)) is not None:
        corpus = replace(from_pyg(graphs, reading.first_release), name=dataset["name"])
        if keys.knows(config) and not keys.is_files(config):
            entry = keys.entry(config)
            corpus = replace(corpus, name=entry.name, metric=entry.metric)
    elif keys.is_files(config):
        corpus = files.read_files(keys.path(config), reading, cache)
    else:
        root, entry = str(Path(dataset["dir"]).expanduser()), keys.entry(config)
        corpus = catalogue.load(entry, root, cache, keys.csbm(config), reading.first_release)
    corpus = replace(corpus, own=keys.is_own(config))

    def check() -> Corpus:
        wanted, regression = keys.augmenting(config), dataset["task_type"] == "regression"
        whole = structure.augment(corpus, wanted, regression, cache) if wanted else corpus
        task = as_task(whole, dataset["task"], dataset["task_type"], reading)
        return groups.with_groups(task, _grouping(config), cache)

    return _named_errors(corpus, check)


def _named_errors[T](corpus: Corpus, check: Callable[[], T]) -> T:
    try:
        return check()
    except InputError as error:
        raise InputError(f"{corpus.name}: {error}") from error
