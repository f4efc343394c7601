"""A corpus and its split, in the form that GraphGym's own loaders take."""

import copy

from torch_geometric.data import InMemoryDataset
from torch_geometric.graphgym.loader import set_dataset_attr
from torch_geometric.utils import index_to_mask

from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError


def as_dataset(corpus: Corpus, split: Split) -> InMemoryDataset:
    if len(split.test) == 0:
        raise InputError("GraphGym's own script needs a test part: give dataset.split 3 shares.")
    dataset = InMemoryDataset()
    dataset._data = data = copy.copy(corpus.data)
    data.x = data.x.to_dense()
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
