"""A config's corpus and splits, each made once in a process."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from graphgym_ext.config import dataset as keys
from graphgym_ext.config.dataset import other_loaders
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data import catalogue, files
from graphgym_ext.data.cache import digest, remember, seeded
from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.links import split_links
from graphgym_ext.data.preprocess import shape_features, shape_graph
from graphgym_ext.data.splits import Split, make_split
from graphgym_ext.data.task import as_task, as_unlabelled
from graphgym_ext.errors import InputError

_corpora: dict[str, Corpus] = {}
_remember = partial(remember, _corpora, 6)

# Somebody else's loader may read any key but these.
_NOT_DATA = ("gnn", "model", "optim", "train", "bn", "share", "out_dir", "run_dir")


def data_key(config: Config) -> str:
    """Returns a hash of all that decides :func:`load_corpus`, without loading anything."""
    return digest(_source_key(config), keys.steps(config))


def load_corpus(config: Config, preprocess: bool = True) -> Corpus:
    """Returns the config's dataset. The graph of a link task is prepared with each split."""
    loaded = _remember(_source_key(config), lambda: _load(config))
    if not preprocess:
        return loaded
    if loaded.task == "link_pred":
        return _remember(data_key(config), lambda: shape_features(loaded, keys.steps(config)))
    return _remember(data_key(config), lambda: prepare(config, loaded))


def load_unlabelled(config: Config, data: Any, schema: dict[str, Any]) -> Corpus:
    """Prepares the user's files, or PyG's objects, for a model that was trained on ``schema``."""
    if schema["task"] == "link_pred":
        raise InputError("A link model scores pairs of its own graph: use --pairs, not --data.")
    if isinstance(data, str | Path):
        read = files.read_files(files.locate(str(data)), keys.reading(config), like=schema)
    else:
        read = replace(from_pyg(data), name="The data")
    name, corpus = (
        read.name,
        prepare(config, _named_errors(read, lambda: as_unlabelled(read, schema))),
    )
    for key, item in (("dim_in", "node"), ("edge_dim", "edge")):
        if (width := corpus.schema()[key]) != schema[key]:
            raise InputError(f"{name} has {width} {item} features; the model reads {schema[key]}.")
    return corpus


def prepare(config: Config, corpus: Corpus) -> Corpus:
    """Applies the config's preprocessing to a corpus as loaded. The device changes no result."""
    on_gpu = config["accelerator"] != "cpu" and torch.cuda.is_initialized()
    steps = replace(keys.steps(config), device="cuda" if on_gpu else "cpu")
    return shape_features(shape_graph(corpus, steps, keys.cache(config)), steps)


def load_split(config: Config, corpus: Corpus, seed: int, repeat: int) -> Split:
    """Returns the split of one repeat. ``seed`` is the config's, not the run's."""
    rule = keys.split_rule(config)
    if corpus.task != "link_pred":
        return make_split(corpus, rule, seed, repeat)
    # Rewiring and encodings read edges, so they must follow the removal of those held out.
    whole = load_corpus(config, preprocess=False)
    visible, split = split_links(whole, rule, keys.link_rule(config), seed, repeat)
    data = prepare(config, visible).data
    changed = {key: value for key, value in data.items() if key != "x" or corpus.degree_features}
    return replace(split, attrs=changed | split.attrs)


def load_data(config: Config, repeat: int = 0) -> tuple[Corpus, Split]:
    """Returns the corpus and the split of one of a design's runs."""
    corpus = load_corpus(config)
    return corpus, load_split(config, corpus, config["seed"], repeat)


def ask_other_loaders(config: Config) -> Any:
    """Returns the first answer of the user's loaders and those of other plugins, if any."""
    format, name, folder = (config["dataset"][key] for key in ("format", "name", "dir"))
    for loader in other_loaders():
        try:
            with live(config), seeded(config["seed"]):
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


def _path(config: Config) -> Path:
    return files.locate(config["dataset"]["name"], config["dataset"]["dir"])


def _given(config: Config) -> Corpus:
    if (name := config["dataset"]["name"]) not in keys.IN_MEMORY:
        raise InputError(
            f"The dataset {name} was an object in Python, and is not stored. Give it to study.grid "
            "again, or save it with torch.save and name the file under dataset.format files."
        )
    return keys.IN_MEMORY[name]


def _source_key(config: Config) -> str:
    dataset = config["dataset"]
    parts = [dataset[key] for key in ("format", "name", "dir", "task", "task_type", "arguments")]
    if keys.is_in_memory(config):
        return digest(*parts, _given(config).fingerprint)
    if other_loaders():
        parts += [other_loaders(), {key: config[key] for key in config if key not in _NOT_DATA}]
    if keys.is_files(config):
        parts += [files.version(_path(config)), keys.reading(config)]
    elif dataset["name"].lower() == "csbm":
        parts.append(keys.csbm(config))
    return digest(*parts)


def _load(config: Config) -> Corpus:
    dataset, cache = config["dataset"], keys.cache(config)
    if keys.is_in_memory(config):
        corpus = _given(config)
    elif (graphs := ask_other_loaders(config)) is not None:
        corpus = replace(from_pyg(graphs), name=dataset["name"])
        if keys.knows(config) and not keys.is_files(config):
            entry = keys.entry(config)
            corpus = replace(corpus, name=entry.name, metric=entry.metric)
    elif keys.is_files(config):
        corpus = files.read_files(_path(config), keys.reading(config), cache)
    else:
        root = str(Path(dataset["dir"]).expanduser())
        corpus = catalogue.load(keys.entry(config), root, cache, keys.csbm(config))
    return _named_errors(corpus, lambda: as_task(corpus, dataset["task"], dataset["task_type"]))


def _named_errors(corpus: Corpus, check: Callable[[], Corpus]) -> Corpus:
    try:
        return check()
    except InputError as error:
        raise InputError(f"{corpus.name}: {error}") from error
