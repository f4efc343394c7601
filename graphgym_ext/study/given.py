"""Python objects that stand in a config in place of names: classes, functions and graphs."""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch_geometric.data import Data, Dataset

from graphgym_ext.components.plain import adapt
from graphgym_ext.config.dataset import IN_MEMORY
from graphgym_ext.data.cache import digest
from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.registry import REGISTRIES

# The keys that take a class or a function, and the registry that their names come from.
_KINDS = {
    "model.type": "network_dict",
    "gnn.layer_type": "layer_dict",
    "dcc.conv": "layer_dict",
    "gnn.stage_type": "stage_dict",
    "gnn.head": "head_dict",
    "gnn.act": "act_dict",
    "model.graph_pooling": "pooling_dict",
    "dataset.node_encoder_name": "node_encoder_dict",
    "dataset.edge_encoder_name": "edge_encoder_dict",
}


class Given:
    """Names one study's objects. They are registered only inside :meth:`installed`."""

    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Callable]] = {kind: {} for kind in _KINDS.values()}
        self.data: dict[str, Corpus] = {}
        self._names: dict[tuple[str, Callable], str] = {}

    @property
    def names(self) -> list[str]:
        return [*self._names.values(), *self.data]

    def name_of(self, value: Any) -> Any:
        """Returns the name that an object was given, and anything else as it is."""
        return next((name for (_, known), name in self._names.items() if known is value), value)

    def named(self, key: str, value: Any) -> Any:
        """Returns a key's value, or a whole config, with names in place of its objects."""
        if isinstance(value, Mapping):
            return {name: self.named(f"{key}.{name}", part) for name, part in value.items()}
        if isinstance(value, Data | Dataset):
            raise InputError(f"{key.lstrip('.')} takes no graphs. Pass data={{'name': graphs}}.")
        if not callable(value):
            return value
        kind = next((_KINDS[known] for known in _KINDS if f".{key}".endswith(f".{known}")), None)
        if kind is None:
            raise InputError(
                f"{key.lstrip('.')} takes no class or function; {', '.join(_KINDS)} do."
            )
        if isinstance(value, torch.nn.Module):
            raise InputError(
                f"Give the class {type(value).__name__}, or a function that builds one, and not an "
                "instance: every run needs new weights."
            )
        if (kind, value) not in self._names:
            name = stem = _name(value)
            while name in self.entries[kind] or name in REGISTRIES[kind]:
                name = f"{stem}_{int(name.removeprefix(stem).lstrip('_') or 1) + 1}"
            self._names[kind, value], self.entries[kind][name] = name, adapt(value, kind)
        return self._names[kind, value]

    def add_data(self, data: Any) -> list[str]:
        """Copies a ``Data``, a list of them, a dataset or a dict of those. Returns their names."""
        if not isinstance(data, Mapping):
            name = getattr(data, "name", None) if isinstance(data, Dataset) else None
            data = {name if isinstance(name, str) else "data": data}
        for name, graphs in data.items():
            if not isinstance(graphs, Data | Dataset | list | tuple):
                kind = type(graphs).__name__
                raise InputError(
                    f"data takes a PyG Data, a list of them or a dataset, not a {kind}."
                )
            # A copy, so that editing the original in place changes nothing that has been cached.
            corpus = copy.deepcopy(from_pyg(graphs))
            content = [part for key in sorted(corpus.slices) for part in (key, corpus.slices[key])]
            content += [corpus.data[key] for key in sorted(corpus.slices) if key in corpus.data]
            one_label_each = "y" in corpus.data and not torch.equal(
                corpus.slices["y"], corpus.slices["x"]
            )
            self.data[str(name)] = replace(
                corpus,
                name=str(name),
                task="graph" if corpus.num_graphs > 1 and one_label_each else "node",
                fingerprint=digest(*content, corpus.parts),
            )
        return list(map(str, data))

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for kind, entries in self.entries.items():
                stack.enter_context(patch.dict(REGISTRIES[kind], entries))
            stack.enter_context(patch.dict(IN_MEMORY, self.data))
            yield


def _name(maker: Callable) -> str:
    if isinstance(maker, functools.partial):
        simple = (bool, int, float, str)
        fixed = [f"{key}{v}" for key, v in maker.keywords.items() if isinstance(v, simple)]
        return re.sub(r"[^\w.]", "_", "_".join([_name(maker.func), *fixed]))
    return getattr(maker, "__name__", type(maker).__name__).strip("<>")
