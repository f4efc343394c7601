"""Many graphs on the device, and batches assembled there with no read by the host."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.ops.features import SparseFeatures, packed_rows, row_entries
from graphgym_ext.ops.sparse import SparseMatrix
from graphgym_ext.train.forward import Inputs
from graphgym_ext.train.padding import as_weights

# A padding node gets at most this many times the mean degree, so that its sums stay finite.
_PADDING_DEGREE = 4


class Shape(NamedTuple):
    """A batch's number of graphs, and of rows on each axis. A padded one ends in a filler graph."""

    graphs: int
    rows: tuple[int, ...]
    padded: bool


@dataclass
class _Axis:
    """Attributes with as many rows as each other in every graph. Each ends in one filler row."""

    sizes: np.ndarray
    size: Tensor
    start: Tensor
    total: int
    attributes: dict[str, Tensor]


class GraphStore:
    """A corpus on the device. The id ``empty`` names a graph with no nodes; nodes are axis 0."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        self.device, self.empty = device, corpus.num_graphs
        self.axes: list[_Axis] = []
        self.per_graph: dict[str, Tensor] = {}
        self.width, self.columns = corpus.dim_in, None
        for name in sorted(corpus.slices, key=lambda name: name != "x"):
            value, start = corpus.data[name], corpus.slices[name]
            if name == "x" and (packed := packed_rows(value)):
                self.columns = torch.nn.functional.pad(packed[0], (0, 0, 0, 1)).to(device)
                value = packed[1]
            size = torch.cat([start.diff(), start.new_zeros(1)])
            if "index" in name:
                value = torch.cat([value, value.new_full((len(value), 1), self.axes[0].total)], 1)
            else:
                value = torch.cat([value, value.new_zeros(1, *value.shape[1:])])
            if name == "y":
                self.per_graph[name] = value.to(device)
                continue
            axis = next((a for a in self.axes if np.array_equal(a.sizes, size.numpy())), None)
            if axis is None:
                axis = _Axis(size.numpy(), size.to(device), start.to(device), int(start[-1]), {})
                self.axes.append(axis)
            axis.attributes[name] = value.to(device)
        # Every axis grows in its corpus-wide proportion to the nodes, so one number names a shape.
        self.ratio = np.array([max(axis.total, 1) / self.axes[0].total for axis in self.axes])

    @cached_property
    def entries(self) -> tuple[Tensor, Tensor] | None:
        """The features as ``row_entries``, on a CPU. A GPU gains nothing from such short rows."""
        x = self.axes[0].attributes["x"]
        if self.device.type != "cpu":
            return None
        return row_entries(x) if self.columns is None else (self.columns, x)

    @property
    def mean_nodes(self) -> float:
        return self.axes[0].total / self.empty

    def sample(self, split: Split, batch_size: int) -> dict[str, Any]:
        """Returns the attributes of a training batch."""
        return self.exactly(split.train[: max(2, batch_size)]) | {"split": "train"}

    def exactly(self, ids: Tensor, sparse: bool = False) -> dict[str, Any]:
        """Returns the attributes of these graphs as one batch, with no padding."""
        [shape] = self.shapes(ids.numpy()[None, None], None)
        return self.assemble(ids[None].to(self.device), shape, sparse).of_run(0)[0]

    def bulk(self, ids: np.ndarray) -> np.ndarray:
        """Returns the nodes that a padded batch needs to hold the graphs ``ids[..., :]``."""
        counts = np.stack([axis.sizes[ids].sum(-1) for axis in self.axes], axis=-1)
        as_nodes = counts / self.ratio
        spread = (_PADDING_DEGREE * counts[..., :1] - as_nodes) / (_PADDING_DEGREE - 1)
        return np.maximum(as_nodes, spread).max(-1) + 1

    def shapes(self, ids: np.ndarray, growth: float | None) -> list[Shape]:
        """Returns the shape of each batch of ``[R, batches, G]`` ids.

        With ``growth``, the last id of each batch must be ``empty``, and sizes are rounded up to
        its powers. Without it, there must be one run, and sizes are exact.
        """
        if growth is None:
            graphs = (ids[0] != self.empty).sum(1).tolist()
            rows = np.stack([axis.sizes[ids[0]].sum(1) for axis in self.axes], axis=1).tolist()
            return [Shape(n, tuple(row), False) for n, row in zip(graphs, rows, strict=True)]
        needed, ratio = self.bulk(ids).max(0), self.ratio
        nodes = growth ** np.ceil(np.log(needed) / np.log(growth))
        shapes = []
        for sizes in np.ceil(nodes[:, None] * ratio).astype(int).tolist():
            # Masks are told apart by their length.
            distinct = [ids.shape[2]]
            for size in sizes:
                while size in distinct:
                    size += 1
                distinct.append(size)
            shapes.append(Shape(distinct[0], tuple(distinct[1:]), True))
        return shapes

    def assemble(self, ids: Tensor, shape: Shape, sparse: bool = False) -> Inputs:
        """Returns each run's batch of ``[R, G]`` graphs. Padding edges loop on padding nodes.

        With ``sparse``, a lone run gets wide one-hot features as ``SparseFeatures``.
        """
        shared: dict[str, Any] = {"num_graphs": shape.graphs, "num_nodes": shape.rows[0]}
        ids = ids[:, : shape.graphs]
        runs, flat_ids = len(ids), ids.flatten()
        stacked = {name: _take(value, 0, ids) for name, value in self.per_graph.items()}
        masks = [as_weights(ids != self.empty)] if shape.padded else []
        for axis, rows in zip(self.axes, shape.rows, strict=True):
            count = _take(axis.size, 0, ids)
            if shape.padded:
                count[:, -1] = rows - count.sum(1)
            end = count.cumsum(1)
            shift = axis.start.index_select(0, flat_ids) - (end - count).flatten()
            owner = torch.repeat_interleave(count.flatten(), output_size=runs * rows).view(runs, -1)
            position = torch.arange(rows, device=self.device)
            source = (_take(shift, 0, owner) + position).clamp_max(axis.total)
            if axis is self.axes[0]:
                node_shift, padding_nodes = shift, count[:, -1:]
                stacked["batch"] = (
                    owner - shape.graphs * torch.arange(runs, device=self.device)[:, None]
                )
                stacked["ptr"] = torch.nn.functional.pad(end, (1, 0))
            if shape.padded:
                masks.append(as_weights(source < axis.total))
            for name, value in axis.attributes.items():
                if name == "x" and sparse and runs == 1 and self.entries:
                    col, entry = (_take(part, 0, source[0]) for part in self.entries)
                    matrix = SparseMatrix.from_rows(col, entry, self.width)
                    shared[name] = SparseFeatures.of(matrix)
                    continue
                if name == "x" and self.columns is not None:
                    entries = (_take(part, 0, source) for part in (self.columns, value))
                    stacked[name] = value.new_zeros(runs, rows, self.width).scatter(2, *entries)
                    continue
                if "index" not in name:
                    stacked[name] = _take(value, 0, source)
                    continue
                offset = _take(node_shift, 0, owner)
                if shape.padded:
                    offset -= (source == axis.total) * (position % padding_nodes)
                stacked[name] = (_take(value, 1, source) - offset).transpose(0, 1)
        return Inputs(shared, stacked, masks)


def _take(values: Tensor, dim: int, index: Tensor) -> Tensor:
    if dim == 1:
        taken = values.gather(1, index.flatten().expand(len(values), -1))
    else:
        taken = values.index_select(0, index.flatten())
    return taken.unflatten(dim, index.shape)
