"""The active config's corpus and splits, each made once in a process."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from torch_geometric.graphgym.config import cfg

from graphgym_ext.data import catalogue
from graphgym_ext.data.cache import digest, seeded
from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.links import split_links
from graphgym_ext.data.preprocess import shape_features, shape_graph
from graphgym_ext.data.splits import Split, make_split
from graphgym_ext.data.task import as_task
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import data_keys

T = TypeVar("T")

_KEPT = 6
_corpora: OrderedDict[str, Any] = OrderedDict()


def data_key() -> str:
    """Returns a hash of all that decides ``load_corpus()``, without loading anything."""
    return digest(_source_key(), data_keys.steps(cfg))


def load_corpus(preprocess: bool = True) -> Corpus:
    """Returns the config's dataset. A link task is preprocessed with each split instead."""
    loaded = _remember(_source_key(), _load)
    return _remember(data_key(), lambda: prepare(loaded)) if preprocess else loaded


def prepare(corpus: Corpus) -> Corpus:
    """Applies the config's preprocessing to a corpus as loaded."""
    if corpus.task == "link_pred":
        return shape_features(corpus, data_keys.steps(cfg))
    return _shape(corpus)


def load_split(corpus: Corpus, seed: int, repeat: int) -> Split:
    """Returns the split of one repeat. ``seed`` is the config's, not the run's."""
    rule = data_keys.split_rule(cfg)
    if corpus.task != "link_pred":
        return make_split(corpus, rule, seed, repeat)
    # Rewiring and encodings read edges, so they must follow the removal of those held out.
    visible, split = split_links(load_corpus(False), rule, data_keys.link_rule(cfg), seed, repeat)
    data = _shape(visible).data
    changed = {key: value for key, value in data.items() if key != "x" or corpus.degree_features}
    return replace(split, attrs=changed | split.attrs)


def _shape(corpus: Corpus) -> Corpus:
    steps = replace(data_keys.steps(cfg), device=data_keys.device(cfg))
    return shape_features(shape_graph(corpus, steps, data_keys.cache(cfg)), steps)


def _source_key() -> str:
    dataset = cfg.dataset
    keys = [dataset[key] for key in ("format", "name", "dir", "task", "task_type", "arguments")]
    if dataset.name.lower() == "csbm":
        keys.append(data_keys.csbm(cfg))
    return digest(*keys)


def _remember(key: str, build: Callable[[], T]) -> T:
    _corpora[key] = value = _corpora.pop(key) if key in _corpora else build()
    while len(_corpora) > _KEPT:
        _corpora.popitem(last=False)
    return value


def _load() -> Corpus:
    dataset = cfg.dataset
    corpus = _ask_other_loaders()
    if corpus is None:
        entry = data_keys.entry(cfg)
        corpus = catalogue.load(entry, dataset.dir, data_keys.cache(cfg), data_keys.csbm(cfg))
    try:
        return as_task(corpus, dataset.task, dataset.task_type)
    except InputError as error:
        raise InputError(f"{corpus.name}: {error}") from error


def _ask_other_loaders() -> Corpus | None:
    dataset = cfg.dataset
    for loader in data_keys.other_loaders():
        with seeded(0):
            if (graphs := loader(dataset.format, dataset.name, dataset.dir)) is not None:
                return replace(from_pyg(graphs), name=dataset.name)
    return None
