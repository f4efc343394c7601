"""The loader through which an unmodified GraphGym script gets our data, splits and rewirings."""

import copy
from dataclasses import replace

from torch_geometric.data import InMemoryDataset
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.loader import set_dataset_attr
from torch_geometric.utils import index_to_mask

from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.preprocess import Steps
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import data_keys, loader


def load_for_graphgym(format: str, name: str, dataset_dir: str) -> InMemoryDataset | None:
    """Answers for the datasets that we know, and declines the rest.

    Other loaders are asked first. Their answer stands as it is, unless the config asks for
    preprocessing.
    """
    if cfg.agmixup.enable:
        raise InputError("agmixup.enable needs graphgym-ext's commands, not GraphGym's own loop.")
    asked = {"format": format, "name": name, "dir": dataset_dir}
    before = {key: cfg.dataset[key] for key in asked}
    cfg.dataset.update(asked)
    try:
        known = data_keys.knows(cfg)
        untouched = replace(data_keys.steps(cfg), categorical=()) == Steps()
        if untouched and not known:
            return None
        theirs = loader.ask_other_loaders()
        if (theirs is None and not known) or (theirs is not None and untouched):
            return theirs
        # GraphGym's script tells us the run's seed but not its repeat, so the seed picks the split.
        folds = data_keys.split_rule(cfg).folds
        corpus = loader.load_corpus()
        split = loader.load_split(corpus, 0, cfg.seed % folds if folds else cfg.seed)
    finally:
        cfg.dataset.update(before)
    return _as_dataset(corpus, split)


def _as_dataset(corpus: Corpus, split: Split) -> InMemoryDataset:
    if len(split.test) == 0:
        raise InputError("GraphGym's own script needs a test part: give dataset.split 3 shares.")
    dataset = InMemoryDataset()
    dataset._data = data = copy.copy(corpus.data)
    parts = {part: getattr(split, part) for part in PARTS}
    if corpus.task == "link_pred":
        data.update(split.attrs)
        pairs, labels = data.pop("edge_label_index"), data.pop("edge_label")
        for part, rows in parts.items():
            data[f"{part}_edge_index"], data[f"{part}_edge_label"] = pairs[:, rows], labels[rows]
        if corpus.kind != "binary":
            data.y = labels  # GraphGym counts its outputs from y.
        return dataset

    if not data.y.is_floating_point():
        # GraphGym would count "missing" as a class. No split holds these items.
        data.y = data.y.clamp(min=0)
    if corpus.task == "node":
        for part, nodes in parts.items():
            data[f"{part}_mask"] = index_to_mask(nodes, corpus.num_nodes)
        return dataset

    dataset.slices = dict(corpus.slices)
    for key, offsets in corpus.slices.items():
        if "index" in key:
            data[key] = data[key] - corpus.slices["x"][:-1].repeat_interleave(offsets.diff())
    for part, graphs in parts.items():
        set_dataset_attr(dataset, f"{part}_graph_index", graphs, len(graphs))
    return dataset


# We go first, since GraphGPS's loader raises on a format that it does not know.
_others = dict(register.loader_dict)
register.loader_dict.clear()
register.loader_dict.update({data_keys.LOADER: load_for_graphgym} | _others)
