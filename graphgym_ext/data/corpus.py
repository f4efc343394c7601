"""A dataset as a few large tensors."""

import copy
import json
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import cumsum

PARTS = ("train", "val", "test")
UNUSED = -1


@dataclass(frozen=True, eq=False)
class Corpus:
    """All graphs of a dataset as one disjoint union. Treat it as read-only: it is shared.

    An *item* is what has a label: a node, a graph or a pair of nodes.

    Attributes:
        data: Tensors sorted by graph, with global node ids in every ``*index*`` attribute. ``y``
            holds classes as int64 ``[n]``, -1 where missing, or else float32 ``[n, T]``, NaN
            where missing.
        slices: For each attribute, the ``[num_graphs + 1]`` offsets at which graphs begin.
        task: node, graph or link_pred.
        kind: multiclass, binary, multilabel or regression.
        metric: The dataset's official metric.
        parts: The dataset's own splits, ``[splits, n]``: each item's place in ``PARTS``, or
            ``UNUSED``.
        class_names: The name of each class, or of each column of ``y``.
        ids: The user's name for each node, or for each graph of a graph task.
        graph_ids: The user's name for each graph of a node or link task.
        columns: The user's name for each column of ``x`` and ``edge_attr``.
        degree_features: Whether ``x`` was made from the edges, for want of features.
        fingerprint: A hash of the data as loaded. Preprocessing leaves it alone.
    """

    data: Data
    slices: dict[str, Tensor]
    name: str = ""
    task: str = "node"
    kind: str = "multiclass"
    metric: str = ""
    parts: Tensor | None = None
    class_names: list[str] | None = None
    ids: list[str] | None = None
    graph_ids: list[str] | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    degree_features: bool = False
    fingerprint: str = ""

    @property
    def num_graphs(self) -> int:
        return len(self.slices["x"]) - 1

    @property
    def num_nodes(self) -> int:
        return int(self.slices["x"][-1])

    @property
    def dim_in(self) -> int:
        return self.data.x.size(1)

    @property
    def dim_out(self) -> int:
        return 1 if self.kind == "binary" else len(self.class_names or ())

    @property
    def batch(self) -> Tensor:
        """The graph of each node."""
        return torch.repeat_interleave(self.slices["x"].diff())

    def with_values(self, **values: Tensor | None) -> "Corpus":
        """Returns a copy with attributes replaced, added or, if ``None``, dropped.

        Edge lists must be sorted by graph. New attributes other than those belong to nodes.
        """
        data, slices = copy.copy(self.data), dict(self.slices)
        for key, value in values.items():
            if value is None:
                del data[key]
                slices.pop(key, None)
                continue
            data[key] = value
            if "index" in key:
                slices[key] = cumsum(self.batch[value[0]].bincount(minlength=self.num_graphs))
            else:
                slices.setdefault(key, slices["x"])
        if "edge_index" in values:
            slices |= dict.fromkeys(edge_keys(data), slices["edge_index"])
        return replace(self, data=data, slices=slices)

    def schema(self) -> dict[str, Any]:
        """Returns what a trained model must remember of its data in order to read more."""
        keys = ("task", "kind", "metric", "class_names", "columns", "degree_features", "dim_in")
        edge_attr = self.data.edge_attr
        edge_dim = 0 if edge_attr is None else edge_attr.size(1)
        return {key: getattr(self, key) for key in keys} | {"edge_dim": edge_dim}

    def to_dict(self) -> dict[str, Any]:
        """Returns tensors and plain values, which load without unpickling any class."""
        # As one string, a million ids load at once; torch's safe unpickler takes them one by one.
        return vars(self) | {"data": self.data.to_dict(), "ids": json.dumps(self.ids)}

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Corpus":
        data, ids = Data.from_dict(values["data"]), json.loads(values["ids"])
        return Corpus(**values | {"data": data, "ids": ids})

    def __repr__(self) -> str:
        return f"Corpus({self.name!r}, {self.task}, {self.kind}, graphs={self.num_graphs})"


def edge_keys(data: Data) -> list[str]:
    """Returns the attributes that have a row for each column of ``edge_index``."""
    return [key for key in ("edge_attr", "edge_weight", "edge_type") if key in data]
