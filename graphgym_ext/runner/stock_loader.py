"""The loader through which an unmodified GraphGym script gets our data, splits and rewirings."""

from dataclasses import replace

from torch_geometric.data import InMemoryDataset
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg

from graphgym_ext.compat.stock_dataset import as_dataset
from graphgym_ext.config import dataset
from graphgym_ext.data.preprocess import Steps
from graphgym_ext.plugin.keys import STOCK_RULES
from graphgym_ext.runner import loader


def load_for_graphgym(format: str, name: str, dataset_dir: str) -> InMemoryDataset | None:
    """Answers for the datasets that we know, and declines the rest.

    Other loaders are asked first. Their answer stands as it is, unless the config asks for
    preprocessing.
    """
    for check in STOCK_RULES:
        check(cfg)
    asked = {"format": format, "name": name, "dir": dataset_dir}
    before = {key: cfg.dataset[key] for key in asked}
    cfg.dataset.update(asked)
    try:
        known = dataset.knows(cfg)
        untouched = replace(dataset.steps(cfg), categorical=()) == Steps()
        if untouched and not known:
            return None
        theirs = loader.ask_other_loaders(cfg)
        if (theirs is None and not known) or (theirs is not None and untouched):
            return theirs
        # GraphGym's script tells us the run's seed but not its repeat, so the seed picks the split.
        folds, corpus = dataset.split_rule(cfg).folds, loader.load_corpus(cfg)
        repeat = cfg.seed % folds if folds else cfg.seed
        return as_dataset(corpus, loader.load_split(cfg, corpus, 0, repeat))
    finally:
        cfg.dataset.update(before)


# We go first, since GraphGPS's loader raises on a format that it does not know.
_others = dict(register.loader_dict)
register.loader_dict.clear()
register.loader_dict.update({dataset.LOADER: load_for_graphgym} | _others)
