"""Graphs in ``.npz`` and ``.pt`` files, read without running any code that they may hold."""

import re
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
from graphgym_ext.data.corpus import Corpus, edge_keys
from graphgym_ext.data.names import PART_NAMES, split_part
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError

_NAMES = {"x", "edge_index", "edge_attr", "edge_weight", "y", "batch", "ids", "class_names"}
_TYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}


def allow_graphs() -> AbstractContextManager[None]:
    """Lets ``torch.load`` rebuild PyG graphs and numeric arrays with ``weights_only`` on."""
    numbers = {np.dtype(code).__class__ for code in "?bhilqBHILQefd"}
    wanted: list[Any] = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, np.ndarray, np.dtype]
    wanted += numbers
    # A pickle names these as the NumPy that wrote it did.
    for value in (np.empty(0), np.float32(0)):
        rebuild: Any = value.__reduce__()[0]
        homes = ("numpy.core.multiarray", "numpy._core.multiarray")
        wanted += [(rebuild, f"{home}.{rebuild.__name__}") for home in homes]
    # Leaving the context removes its classes, even those that were allowed before.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([item for item in wanted if item not in allowed])


def load_pt(path: Path) -> Any:
    with allow_graphs():
        return torch.load(path, map_location="cpu", weights_only=True)


def read_arrays(path: Path, reading: Reading) -> Corpus:
    """Reads a ``Data``, a list of them, or named arrays with an optional ``batch`` vector."""
    try:
        content = _load_npz(path) if path.suffix.lower() == ".npz" else load_pt(path)
    except Exception as error:  # A damaged archive fails in a dozen ways.
        raise InputError(f"{path} {_what_it_is(path, error)}") from error
    try:
        if isinstance(content, dict):
            return _from_named(content, reading)
        if not isinstance(content, Data | list | tuple):
            held = type(content).__name__
            raise InputError(f"It holds a {held}, not a Data, a list of Data or a dict of tensors.")
        return from_pyg(content, reading.first_release)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _load_npz(path: Path) -> dict[str, np.ndarray]:
    content = np.load(path, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return {"arr_0": content}
    with content:
        return dict(content)


def _what_it_is(path: Path, error: Exception) -> str:
    safety = "Only arrays, tensors and PyG Data objects are loaded, since more could run code."
    if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
        if "hetero" in found[1] or found[1].endswith(("NodeStorage", "EdgeStorage", "BaseStorage")):
            return "holds a heterogeneous graph, which is not supported. See to_homogeneous()."
        return f"holds a {found[1]}. {safety}"
    if "Object arrays" in str(error):
        return f"holds arrays of Python objects; convert text with astype(str). {safety}"
    if "TorchScript" in str(error):
        return "is a TorchScript model, not data."
    with path.open("rb") as file:
        if file.read(1) == b"\x80":
            return f"is a pickle. {safety}"
    return f"is damaged, or is not a {path.suffix} file. ({type(error).__name__})"


def _from_named(content: dict[str, Any], reading: Reading) -> Corpus:
    if {"indptr", "indices"} <= content.keys() or {"row", "col", "format"} <= content.keys():
        raise InputError(
            "It is a SciPy sparse matrix. Save its nonzero() as 'edge_index', with 'y'."
        )
    if nested := [key for key, value in content.items() if isinstance(value, Data)]:
        raise InputError(f"It holds graphs under {nested}. Save one Data, or a list of them.")
    arrays = {
        str(key).lower(): np.asarray(value.detach().to_dense() if torch.is_tensor(value) else value)
        for key, value in content.items()
    }
    if "edge_index" not in arrays:
        raise InputError(f"It has no array 'edge_index', only {list(arrays)}.")
    # Any other array is the user's to keep, unless it may be the features under another name.
    known = {*_NAMES, *filter(split_part, arrays), "split", *(n.lower() for _, n in reading.named)}
    if "x" not in arrays and (others := [k for k in arrays if arrays[k].ndim and k not in known]):
        raise InputError(f"It has no array 'x', but has {others}. Name the node features 'x'.")
    ids, names = (
        arrays.pop(key).astype(str).tolist() if key in arrays else None
        for key in ("ids", "class_names")
    )
    if not reading.first_release:
        arrays = _with_numbers(arrays, ids, reading)
    if "y" in arrays and arrays["y"].dtype.kind in "US":
        classes, codes = np.unique(np.append("", arrays["y"].astype(str)), return_inverse=True)
        arrays["y"], names = codes[1:] - 1, classes[1:].tolist()
    if arrays["edge_index"].shape[1:] == (2,) and len(arrays["edge_index"]) != 2:
        arrays["edge_index"] = arrays["edge_index"].T
    data = Data()
    for key, value in arrays.items():
        if value.ndim and value.dtype.kind in _TYPES:
            is_time = key == reading.column("time").lower()
            kind = np.float64 if is_time else _TYPES[value.dtype.kind]
            data[key] = torch.from_numpy(value.astype(kind, copy=False))
        elif key in _NAMES:
            raise InputError(f"{key!r} must be an array of numbers, not {value.dtype}.")
    if data.x is None:
        sized = data.batch if data.batch is not None else data.y
        data.num_nodes = (
            int(arrays["edge_index"].max(initial=0)) + 1 if sized is None else len(sized)
        )
    corpus = from_pyg(data, reading.first_release)
    if data.batch is not None:
        corpus = _cut_into_graphs(corpus, data.batch, reading)
    count = corpus.num_graphs if reading.task == "graph" else corpus.num_nodes
    if ids is not None and not len(ids) == len(set(ids)) == count:
        raise InputError(f"'ids' must hold {count} different ids.")
    return replace(corpus, ids=ids, class_names=names)


def _with_numbers(
    arrays: dict[str, np.ndarray], ids: list[str] | None, reading: Reading
) -> dict[str, np.ndarray]:
    """Turns a split, groups and times that are given as text or as ids into numbers."""
    if "split" in arrays:
        words = np.char.lower(arrays.pop("split").astype(str))
        if wrong := set(words.flat) - {"", *PART_NAMES}:
            raise InputError(f"'split' holds {min(wrong)!r}, not train, val, test or ''.")
        arrays |= {f"{word}_mask": words == word for word in set(words.flat) - {""}}
    for key in filter(split_part, arrays):
        if ids and key.endswith(("id", "ids")):
            if not (known := np.isin(given := arrays[key].astype(str), ids)).all():
                raise InputError(f"{key!r} holds {given[~known][0]}, which is not in 'ids'.")
            arrays[key] = np.isin(ids, given)
    for key in (reading.column("time").lower(), reading.column("group").lower()):
        if key in arrays and arrays[key].dtype.kind in "USM":
            arrays[key] = np.unique(arrays[key], return_inverse=True)[1]
    return arrays


def _cut_into_graphs(corpus: Corpus, batch: Tensor, reading: Reading) -> Corpus:
    steps = batch.flatten().diff(prepend=batch.new_full((1,), -1))
    if batch.shape != (corpus.num_nodes,) or steps[0] != 1 or ((steps != 0) & (steps != 1)).any():
        raise InputError("'batch' must give each node's graph, counting up from 0 without gaps.")
    data, batch = corpus.data, batch.long()
    source, target = batch[data.edge_index]
    if (source != target).any():
        raise InputError(f"Edge {int((source != target).nonzero()[0])} joins two graphs.")
    order = source.argsort(stable=True)
    named = [name.lower() for _, name in reading.named if name.lower() in data]
    of_edges = [
        key for key in named if reading.task == "link_pred" or key == reading.column("weight")
    ]
    values = {key: data[key] for key in ("x", "y", *named) if key in data}
    values |= {key: data[key][order] for key in (*edge_keys(data), *of_edges)}
    graphs = Corpus(Data(), {"x": cumsum(batch.bincount())}, parts=corpus.parts)
    graphs = graphs.with_values(edge_index=data.edge_index[:, order], **values)
    if "y" in data and reading.task == "graph":
        graphs.slices["y"] = torch.arange(len(data.y) + 1)
    return graphs
