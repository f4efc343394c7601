"""Turning PyG datasets into a corpus, without a loop over their graphs where that can be."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, InMemoryDataset
from torch_geometric.utils import cumsum, index_to_mask

from graphgym_ext.data.corpus import PARTS, UNUSED, Corpus
from graphgym_ext.data.names import split_part
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import pack

MAX_DEGREE = 255

_SPLIT_FORMS = ("mask", "graph_index", "edge_index", "edge_label")
_SPLIT_KEYS = [f"{part}_{form}" for part in PARTS for form in _SPLIT_FORMS]


def from_pyg(source: Dataset | Sequence[Data] | Data, first_release: bool = False) -> Corpus:
    """Gathers graphs, with the splits that they carry as masks or indices."""
    source = source.to_data_list() if isinstance(source, Batch) else source
    source = [source] if isinstance(source, Data) else source
    if isinstance(source, InMemoryDataset):
        source, stored = _without_splits(source, first_release)
        if source.transform is None and source._indices is None and source.slices is not None:
            return _with_splits(_union(source._data, source.slices), stored, first_release)
        if len(source.indices()) < source.len():
            # Masks index the whole store, not this subset of it.
            stored = {key: value for key, value in stored.items() if "mask" not in key}
    else:
        stored = {}
    graphs = [source[index] for index in range(len(source))]
    if not graphs or not all(isinstance(graph, Data) for graph in graphs):
        held = next((type(g).__name__ for g in graphs if not isinstance(g, Data)), "nothing")
        raise InputError(f"The dataset must hold homogeneous graphs (PyG's Data), not {held}.")
    graphs = [_with_tensors(graph) for graph in graphs]
    graphs = graphs if first_release else list(map(_with_usual_masks, graphs))
    try:
        data, slices = InMemoryDataset.collate(graphs)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"The graphs differ in their attributes or widths: {error}") from error
    stored |= {key: data.pop(key) for key in _SPLIT_KEYS if key in data}
    sizes = torch.tensor([graph.num_nodes or 0 for graph in graphs])
    return _with_splits(_union(data, slices, sizes), stored, first_release)


def join(corpora: Sequence[Corpus]) -> Corpus:
    """Returns the graphs of several corpora, one after another."""
    data, slices = Data(), {}
    shifts = cumsum(torch.tensor([corpus.num_nodes for corpus in corpora]))
    for key in corpora[0].slices:
        values = [corpus.data[key] for corpus in corpora]
        if "index" in key:
            values = [value + shift for value, shift in zip(values, shifts, strict=False)]
        data[key] = torch.cat(values, dim=data.__cat_dim__(key, values[0]))
        slices[key] = cumsum(torch.cat([corpus.slices[key].diff() for corpus in corpora]))
    return Corpus(data, slices)


def parts_from_masks(given: dict[str, Tensor]) -> Tensor:
    """Turns masks, ``[n]`` or ``[n, splits]``, into ``Corpus.parts``. The rest may train."""
    if len({len(mask) for mask in given.values()}) == 1 and "train" not in given:
        given = given | {"train": torch.stack(list(given.values())).sum(0) == 0}
    masks = [given.get(part, torch.zeros_like(next(iter(given.values())))) for part in PARTS]
    if len({len(mask) for mask in masks}) > 1 or any((m != m.bool()).any() for m in masks):
        raise InputError("Each split's mask must hold one True or False for every item.")
    columns = torch.broadcast_tensors(*(mask.bool().reshape(len(mask), -1) for mask in masks))
    member = torch.stack(columns).to(torch.int8)
    uses = member.sum(0)
    if (uses > 1).any():
        item = int((uses > 1).nonzero()[0, 0])
        raise InputError(f"The dataset's own splits overlap: item {item} is in two of them.")
    return member.argmax(0).masked_fill(uses == 0, UNUSED).T.to(torch.int8).contiguous()


def parts_from_indices(indices: Sequence[Tensor], size: int) -> Tensor:
    masks = (index_to_mask(torch.as_tensor(i).long(), size) for i in indices)
    return parts_from_masks(dict(zip(PARTS, masks, strict=True)))


def parts_from_sizes(sizes: Sequence[int]) -> Tensor:
    """Returns the one split of items that are stored as train, then validation, then test."""
    return torch.repeat_interleave(torch.tensor(sizes))[None].to(torch.int8)


def degree_features(edge_index: Tensor, num_nodes: int, width: int | None = None) -> Tensor:
    """Returns one-hot degrees. Those past the last column share it."""
    degree = edge_index[1].bincount(minlength=num_nodes)
    width = width or min(int(degree.max()), MAX_DEGREE) + 1
    return pack(degree.clamp(max=width - 1)[:, None], torch.ones(num_nodes, 1), width)


def _with_tensors(graph: Data) -> Data:
    """Returns a copy in which features, edges and labels given as arrays or lists are tensors."""
    graph = copy.copy(graph)
    for key in ("x", "edge_index", "edge_attr", "y"):
        if key in graph and not isinstance(graph[key], Tensor):
            try:
                graph[key] = torch.as_tensor(graph[key])
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(f"A graph's {key} must hold numbers.") from error
    return graph


def _with_usual_masks(graph: Data) -> Data:
    """Turns the likes of ``valid_mask`` and ``train_idx`` into the masks that GraphGym names."""
    found: dict[str, Tensor] = {}
    for key in filter(split_part, graph.keys()):
        if not isinstance(graph[key], Tensor | np.ndarray | list):
            continue
        value, name = torch.as_tensor(graph.pop(key)), f"{split_part(key)}_mask"
        size = len(graph.y) if graph.y is not None and graph.y.dim() else graph.num_nodes
        if "mask" in key.lower() or value.dtype == torch.bool:
            value = value.T if value.dim() == 2 and len(value) != size == value.size(1) else value
        elif not (len(value) == size > 2 and value.max() <= 1):
            value = value.flatten()
            if (value != value.long()).any() or ((value < 0) | (value >= size)).any():
                raise InputError(f"{key} must hold positions from 0 to {size - 1}.")
            value = index_to_mask(value.long(), size)
        if not torch.equal(found.setdefault(name, value).bool(), value.bool()):
            raise InputError(f"{key} and another attribute give different {split_part(key)} parts.")
    return graph.update(found)


def _without_splits(
    dataset: InMemoryDataset, first_release: bool
) -> tuple[InMemoryDataset, dict[str, Tensor]]:
    # GraphGym's loaders store splits as if they were a graph's attribute, which breaks indexing.
    if not isinstance(dataset._data, Data):
        raise InputError("Heterogeneous and temporal graphs are not supported.")
    dataset = copy.copy(dataset)
    dataset._data, dataset._data_list = copy.copy(dataset._data), None
    if not first_release:
        _with_usual_masks(dataset._data)
    stored = {key: dataset._data.pop(key) for key in _SPLIT_KEYS if key in dataset._data}
    if dataset.slices is not None:
        dataset.slices = {key: cut for key, cut in dataset.slices.items() if key in dataset._data}
    return dataset, stored


def _union(stored: Data, cuts: dict[str, Tensor] | None, sizes: Tensor | None = None) -> Corpus:
    """Takes graphs as ``InMemoryDataset`` stores them, each with node ids from zero."""
    if sizes is None and cuts is not None:
        sizes = cuts["x"].diff() if "x" in cuts else torch.as_tensor(_node_counts(stored, cuts))
    assert sizes is not None
    smiles = getattr(stored, "smiles", None)
    smiles = [smiles] if isinstance(smiles, str) else smiles
    smiles = smiles if isinstance(smiles, list) and len(smiles) == len(sizes) else None
    if not sizes.all():
        empty = int(sizes.argmin())
        cause = f": {smiles[empty]!r} is not valid SMILES" if smiles else ""
        raise InputError(f"Graph {empty} of the dataset has no nodes{cause}.")
    data, slices = Data(), {"x": cumsum(sizes)}
    for key, value in stored.items():
        if not isinstance(value, Tensor) or key in ("batch", "ptr") or (cuts and key not in cuts):
            continue
        value = torch.atleast_1d(value.detach().cpu().to_dense())
        length = value.size(stored.__cat_dim__(key, value))
        slices[key] = cuts[key].long() if cuts else torch.tensor([0, length])
        if key == "edge_index":
            _check_edges(value, sizes.repeat_interleave(slices[key].diff()))
        if "index" in key:
            value = value.long() + slices["x"][:-1].repeat_interleave(slices[key].diff())
        data[key] = value
    if "edge_index" not in data:
        data.edge_index = torch.empty(2, 0, dtype=torch.long)
        slices["edge_index"] = torch.zeros_like(slices["x"])
    return Corpus(data, slices, smiles=smiles)


def _node_counts(stored: Data, cuts: dict[str, Tensor]) -> Sequence[int] | Tensor:
    if hasattr(stored, "_num_nodes"):
        return stored._num_nodes
    if "pos" in cuts:
        return cuts["pos"].diff()
    return [
        int(edges.max()) + 1
        for edges in stored.edge_index.split(cuts["edge_index"].diff().tolist(), dim=1)
    ]


def _check_edges(edge_index: Tensor, limit: Tensor) -> None:
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        shape = list(edge_index.shape)
        raise InputError(f"edge_index must be [2, edges] integers, not {shape} {edge_index.dtype}.")
    wrong = ((edge_index < 0) | (edge_index >= limit)).any(0)
    if wrong.any():
        edge = int(wrong.nonzero()[0])
        raise InputError(
            f"Edge {edge} joins {edge_index[:, edge].tolist()}, but its graph's nodes are 0 to "
            f"{int(limit[edge]) - 1}."
        )


def _with_splits(corpus: Corpus, stored: dict[str, Tensor], first_release: bool) -> Corpus:
    def given(form: str) -> dict[str, Tensor]:
        present = {part: stored[key] for part in PARTS if (key := f"{part}_{form}") in stored}
        if ("train" not in present or len(present) == 1) and (first_release or form != "mask"):
            return {}
        for part, value in present.items():
            if not (value.any() if form == "mask" else len(value)):
                raise InputError(f"The {part} split is empty: {part}_{form} selects nothing.")
        return present

    def in_order(present: dict[str, Tensor]) -> list[Tensor]:
        return [present.get(part, present["train"][..., :0]) for part in PARTS if present]

    if pairs := given("edge_index"):
        return with_pairs(corpus, in_order(pairs), in_order(given("edge_label")))
    if indices := given("graph_index"):
        return replace(corpus, parts=parts_from_indices(in_order(indices), corpus.num_graphs))
    if masks := given("mask"):
        return replace(corpus, parts=parts_from_masks(masks))
    return corpus


def with_pairs(corpus: Corpus, pairs: Sequence[Tensor], labels: Sequence[Tensor]) -> Corpus:
    """Adds a link task's own train, validation and test pairs."""
    if corpus.num_graphs > 1 or len(labels) != len(pairs):
        raise InputError("A dataset's own link splits need one graph, and a label for each pair.")
    corpus = corpus.with_values(edge_label_index=torch.cat(list(pairs), dim=1))
    corpus.data.edge_label = torch.cat(list(labels))
    corpus.slices["edge_label"] = corpus.slices["edge_label_index"]
    return replace(corpus, parts=parts_from_sizes([len(label) for label in labels]))
