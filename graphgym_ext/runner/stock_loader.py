"""The loader through which an unmodified GraphGym script gets our data, splits and rewirings."""

import warnings

from torch_geometric.data import InMemoryDataset
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg

from graphgym_ext.compat.stock_dataset import as_dataset
from graphgym_ext.config import dataset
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
        steps = dataset.steps(cfg)
        untouched = not (
            steps.undirected or steps.transforms or steps.remove_features or steps.normalize
        )
        # GraphGym trains on Karate's four labels, with no validation. We would hold out the rest.
        as_stock = name == "Karate" and cfg.dataset.split_mode == "standard"
        if untouched and (as_stock or not known):
            return None
        theirs = loader.ask_other_loaders(cfg)
        if (theirs is None and not known) or (theirs is not None and untouched):
            return theirs
        # GraphGym's script tells us the run's seed but not its repeat, so the seed picks the split.
        folds = dataset.split_rule(cfg).folds
        corpus, split = loader.load_data(cfg, cfg.seed % folds if folds else cfg.seed, seed=0)
        lacks = {
            "edge weights": "message_weight" in corpus.data,
            "scaled targets": corpus.fit and corpus.fit.targets is not None,
            "class weights": steps.count_classes,
            "a pass over the training graphs alone": split.graphs,
        }
        if wanted := [what for what, needed in lacks.items() if needed]:
            text = (
                f"GraphGym's own loop does without {' and '.join(wanted)}. Use graphgym-ext train."
            )
            warnings.warn(text, stacklevel=1)
        return as_dataset(corpus, split)
    finally:
        cfg.dataset.update(before)


# We go first, since GraphGPS's loader raises on a format that it does not know.
_others = dict(register.loader_dict)
register.loader_dict.clear()
register.loader_dict.update({dataset.LOADER: load_for_graphgym} | _others)
