"""A dataset as a few large tensors."""

import copy
import json
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import cumsum, index_to_mask

from graphgym_ext.ops.features import take_rows

if TYPE_CHECKING:
    from graphgym_ext.data.fitting import Fit

PARTS = ("train", "val", "test")
UNUSED = -1
_TEXTS = ("ids", "graph_ids", "smiles")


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
        categories: For those two, the columns that hold category numbers, with their names.
        smiles: Each graph's SMILES, if they are molecules.
        times: When each item came about, or each edge of a link task.
        groups: Numbers the items that a drawn split must keep together.
        grouped_by: What those groups are, in words.
        edge_parts: The user's split of the edges, for a link task.
        own: Whether it is the user's data, which gets the defaults that such data needs.
        notes: What reading it has to tell the user.
        degree_features: Whether ``x`` was made from the edges, for want of features.
        fingerprint: A hash of the data as loaded. Preprocessing leaves it alone.
        fit: What preprocessing has learned from the training part of one split.
        view: A hash that is equal for prepared corpora that hold the same tensors.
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
    categories: dict[str, dict[int, list[str]]] = field(default_factory=dict)
    smiles: list[str] | None = None
    times: Tensor | None = None
    groups: Tensor | None = None
    grouped_by: str = ""
    edge_parts: Tensor | None = None
    own: bool = False
    notes: tuple[str, ...] = ()
    degree_features: bool = False
    fingerprint: str = ""
    fit: "Fit | None" = None
    view: str = ""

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

        Edge lists must be sorted by graph. Other new attributes belong to nodes or, if named
        ``edge_*``, to edges.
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
                slices.setdefault(key, slices["edge_index" if key.startswith("edge_") else "x"])
        if "edge_index" in values:
            slices |= dict.fromkeys(edge_keys(data), slices["edge_index"])
        return replace(self, data=data, slices=slices)

    def subset(self, graphs: Tensor) -> tuple["Corpus", Tensor]:
        """Returns only these graphs, in their stored order, and each node's new number or -1."""
        chosen = index_to_mask(graphs, self.num_graphs)
        inside = chosen[self.batch]
        number = (inside.cumsum(0) - 1).masked_fill(~inside, -1)
        data, slices = Data(), {}
        for key, offsets in self.slices.items():
            rows, value = chosen.repeat_interleave(offsets.diff()), self.data[key]
            data[key] = number[value[..., rows]] if "index" in key else take_rows(value, rows)
            slices[key] = cumsum(offsets.diff()[chosen])
        return Corpus(data, slices, self.name, self.task, self.kind), number

    def schema(self) -> dict[str, Any]:
        """Returns what a trained model must remember of its data in order to read more."""
        keys = ("task", "kind", "metric", "class_names", "columns", "degree_features", "dim_in")
        edge_attr = self.data.edge_attr
        edge_dim = 0 if edge_attr is None else edge_attr.size(1)
        fit = self.fit and asdict(self.fit)
        return {key: getattr(self, key) for key in keys} | {"edge_dim": edge_dim, "fit": fit}

    def to_dict(self) -> dict[str, Any]:
        """Returns tensors and plain values, which load without unpickling any class."""
        # As one string, a million ids load at once; torch's safe unpickler takes them one by one.
        texts = {key: json.dumps(getattr(self, key)) for key in _TEXTS}
        return vars(self) | texts | {"data": self.data.to_dict()}

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Corpus":
        texts = {key: json.loads(values[key]) for key in _TEXTS if key in values}
        return Corpus(**values | texts | {"data": Data.from_dict(values["data"])})

    def __repr__(self) -> str:
        return f"Corpus({self.name!r}, {self.task}, {self.kind}, graphs={self.num_graphs})"


def edge_keys(data: Data) -> list[str]:
    """Returns the attributes that have a row for each column of ``edge_index``."""
    keys = ("edge_attr", "edge_weight", "message_weight", "edge_type")
    return [key for key in keys if key in data]
