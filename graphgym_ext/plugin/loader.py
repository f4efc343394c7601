"""The active config's corpus and splits, each made once in a process."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch_geometric.graphgym.config import cfg

from graphgym_ext.data import catalogue, files
from graphgym_ext.data.cache import digest, seeded
from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.links import split_links
from graphgym_ext.data.preprocess import shape_features, shape_graph
from graphgym_ext.data.splits import Split, make_split
from graphgym_ext.data.task import as_task, as_unlabelled
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import data_keys
from graphgym_ext.plugin.data_keys import other_loaders

_KEPT = 6
_corpora: OrderedDict[str, Corpus] = OrderedDict()

# Somebody else's loader may read any key but these.
_NOT_DATA = ("gnn", "model", "optim", "train", "bn", "ledf", "dcc", "share", "out_dir", "run_dir")


def data_key() -> str:
    """Returns a hash of all that decides ``load_corpus()``, without loading anything."""
    return digest(_source_key(), data_keys.steps(cfg))


def load_corpus(preprocess: bool = True) -> Corpus:
    """Returns the config's dataset. The graph of a link task is prepared with each split."""
    loaded = _remember(_source_key(), _load)
    if not preprocess:
        return loaded
    if loaded.task == "link_pred":
        return _remember(data_key(), lambda: shape_features(loaded, data_keys.steps(cfg)))
    return _remember(data_key(), lambda: prepare(loaded))


def load_unlabelled(name: str, schema: dict[str, Any]) -> Corpus:
    """Reads and prepares the user's files for a model that was trained on ``schema``."""
    if schema["task"] == "link_pred":
        raise InputError("A link model scores pairs of its own graph: use --pairs, not --data.")
    read = files.read_files(files.locate(name), data_keys.reading(cfg), like=schema)
    corpus = prepare(_named_errors(read, lambda: as_unlabelled(read, schema)))
    for key, item in (("dim_in", "node"), ("edge_dim", "edge")):
        if (width := corpus.schema()[key]) != schema[key]:
            raise InputError(f"{name} has {width} {item} features; the model reads {schema[key]}.")
    return corpus


def prepare(corpus: Corpus) -> Corpus:
    """Applies the config's preprocessing to a corpus as loaded."""
    steps = replace(data_keys.steps(cfg), device=data_keys.device(cfg))
    return shape_features(shape_graph(corpus, steps, data_keys.cache(cfg)), steps)


def load_split(corpus: Corpus, seed: int, repeat: int) -> Split:
    """Returns the split of one repeat. ``seed`` is the config's, not the run's."""
    rule = data_keys.split_rule(cfg)
    if corpus.task != "link_pred":
        return make_split(corpus, rule, seed, repeat)
    # Rewiring and encodings read edges, so they must follow the removal of those held out.
    visible, split = split_links(load_corpus(False), rule, data_keys.link_rule(cfg), seed, repeat)
    data = prepare(visible).data
    changed = {key: value for key, value in data.items() if key != "x" or corpus.degree_features}
    return replace(split, attrs=changed | split.attrs)


def ask_other_loaders() -> Any:
    """Returns the first answer of the user's loaders and those of other plugins, if any."""
    dataset = cfg.dataset
    for loader in other_loaders():
        try:
            with seeded(cfg.seed):
                graphs = loader(dataset.format, dataset.name, dataset.dir)
        except ValueError as error:
            # GraphGPS's loader raises where it should decline.
            if not data_keys.knows(cfg):
                raise
            logging.getLogger(__name__).info("%s declined %s: %s", loader, dataset.name, error)
            continue
        if graphs is not None:
            return graphs
    return None


def _path() -> Path:
    return files.locate(cfg.dataset.name, cfg.dataset.dir)


def _source_key() -> str:
    dataset = cfg.dataset
    keys = [dataset[key] for key in ("format", "name", "dir", "task", "task_type", "arguments")]
    if other_loaders():
        keys += [other_loaders(), {key: cfg[key] for key in cfg if key not in _NOT_DATA}]
    if data_keys.is_files(cfg):
        keys += [files.version(_path()), data_keys.reading(cfg)]
    elif dataset.name.lower() == "csbm":
        keys.append(data_keys.csbm(cfg))
    return digest(*keys)


def _remember(key: str, build: Callable[[], Corpus]) -> Corpus:
    _corpora[key] = corpus = _corpora.pop(key) if key in _corpora else build()
    while len(_corpora) > _KEPT:
        _corpora.popitem(last=False)
    return corpus


def _load() -> Corpus:
    dataset, cache = cfg.dataset, data_keys.cache(cfg)
    if (graphs := ask_other_loaders()) is not None:
        corpus = replace(from_pyg(graphs), name=dataset.name)
        if data_keys.knows(cfg) and not data_keys.is_files(cfg):
            entry = data_keys.entry(cfg)
            corpus = replace(corpus, name=entry.name, metric=entry.metric)
    elif data_keys.is_files(cfg):
        corpus = files.read_files(_path(), data_keys.reading(cfg), cache)
    else:
        root = str(Path(dataset.dir).expanduser())
        corpus = catalogue.load(data_keys.entry(cfg), root, cache, data_keys.csbm(cfg))
    return _named_errors(corpus, lambda: as_task(corpus, dataset.task, dataset.task_type))


def _named_errors(corpus: Corpus, check: Callable[[], Corpus]) -> Corpus:
    try:
        return check()
    except InputError as error:
        raise InputError(f"{corpus.name}: {error}") from error
