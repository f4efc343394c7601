"""Graphs in ``.npz`` and ``.pt`` files, read without running any code that they may hold."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.utils import cumsum

from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import PARTS, Corpus, edge_keys
from graphgym_ext.errors import InputError

_NAMES = {"x", "edge_index", "edge_attr", "y", "batch", "ids", "class_names"}
_NAMES |= {f"{part}_mask" for part in PARTS}
_TYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}


def allow_graphs() -> AbstractContextManager[None]:
    """Lets ``torch.load`` rebuild PyG graphs and numeric arrays with ``weights_only`` on."""
    numbers = [np.dtype(code).__class__ for code in ("?", "i4", "i8", "f4", "f8")]
    arrays = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], *numbers]
    wanted: list[Any] = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, *arrays]
    # Leaving the context removes its classes, even those that were allowed before.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([item for item in wanted if item not in allowed])


def load_pt(path: Path) -> Any:
    with allow_graphs():
        return torch.load(path, map_location="cpu", weights_only=True)


def read_arrays(path: Path, task: str) -> Corpus:
    """Reads a ``Data``, a list of them, or named arrays with an optional ``batch`` vector."""
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                content = dict(archive)
        else:
            content = load_pt(path)
    except Exception as error:  # A damaged archive fails in a dozen ways.
        raise InputError(
            f"{path} is damaged, or holds more than arrays, tensors and PyG Data objects. Nothing "
            f"else is loaded, since that could run code. ({type(error).__name__})"
        ) from error
    try:
        if isinstance(content, dict):
            return _from_named(content, task)
        if not isinstance(content, Data | list | tuple):
            raise InputError("It must hold a Data, a list of Data or a dict of tensors.")
        return from_pyg(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _from_named(content: dict[str, Any], task: str) -> Corpus:
    arrays = {
        str(key).lower(): np.asarray(value.detach().to_dense() if torch.is_tensor(value) else value)
        for key, value in content.items()
    }
    if "edge_index" not in arrays:
        raise InputError(f"It has no array 'edge_index', only {list(arrays)}.")
    # Any other array is the user's to keep, unless it may be the features under another name.
    if "x" not in arrays and (others := [k for k in arrays if arrays[k].ndim and k not in _NAMES]):
        raise InputError(f"It has no array 'x', but has {others}. Name the node features 'x'.")
    ids, names = (
        arrays.pop(key).astype(str).tolist() if key in arrays else None
        for key in ("ids", "class_names")
    )
    if "y" in arrays and arrays["y"].dtype.kind in "US":
        classes, codes = np.unique(np.append("", arrays["y"].astype(str)), return_inverse=True)
        arrays["y"], names = codes[1:] - 1, classes[1:].tolist()
    if arrays["edge_index"].shape[1:] == (2,) and len(arrays["edge_index"]) != 2:
        arrays["edge_index"] = arrays["edge_index"].T
    data = Data()
    for key, value in arrays.items():
        if value.ndim and value.dtype.kind in _TYPES:
            data[key] = torch.from_numpy(value.astype(_TYPES[value.dtype.kind], copy=False))
        elif key in _NAMES:
            raise InputError(f"{key!r} must be an array of numbers, not {value.dtype}.")
    if data.x is None:
        sized = data.batch if data.batch is not None else data.y
        data.num_nodes = (
            int(arrays["edge_index"].max(initial=0)) + 1 if sized is None else len(sized)
        )
    corpus = from_pyg(data)
    if data.batch is not None:
        corpus = _cut_into_graphs(corpus, data.batch, task)
    count = corpus.num_graphs if task == "graph" else corpus.num_nodes
    if ids is not None and not len(ids) == len(set(ids)) == count:
        raise InputError(f"'ids' must hold {count} different ids.")
    return replace(corpus, ids=ids, class_names=names)


def _cut_into_graphs(corpus: Corpus, batch: Tensor, task: str) -> Corpus:
    steps = batch.flatten().diff(prepend=batch.new_full((1,), -1))
    if batch.shape != (corpus.num_nodes,) or steps[0] != 1 or ((steps != 0) & (steps != 1)).any():
        raise InputError("'batch' must give each node's graph, counting up from 0 without gaps.")
    data, batch = corpus.data, batch.long()
    source, target = batch[data.edge_index]
    if (source != target).any():
        raise InputError(f"Edge {int((source != target).nonzero()[0])} joins two graphs.")
    order = source.argsort(stable=True)
    values = {key: data[key] for key in ("x", "y") if key in data}
    values |= {key: data[key][order] for key in edge_keys(data)}
    graphs = Corpus(Data(), {"x": cumsum(batch.bincount())}, parts=corpus.parts)
    graphs = graphs.with_values(edge_index=data.edge_index[:, order], **values)
    if "y" in data and task == "graph":
        graphs.slices["y"] = torch.arange(len(data.y) + 1)
    return graphs
