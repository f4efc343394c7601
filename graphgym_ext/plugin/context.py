"""What a layer can ask of the batch that it is given, under our loop or GraphGym's."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from torch import Tensor
from torch_geometric.data import Data

from graphgym_ext.ops.sparse import Norm, SparseMatrix, adjacency
from graphgym_ext.train.channel import Channel

T = TypeVar("T")


def cached(batch: Data, key: Hashable, build: Callable[[], T]) -> T:
    """Returns ``build()``, computed once for this graph: once a job on full-batch tasks.

    It may depend on the graph and its raw features, never on weights, labels or the split.
    A layer that replaces ``batch.edge_index`` gets fresh values from then on.
    """
    if "cache" not in batch:
        batch.cache = {}
    edges, value = batch.cache.get(key, (None, None))
    if edges is not batch.edge_index:
        value = build()
        batch.cache[key] = (batch.edge_index, value)
    return value


def operator(batch: Data, norm: Norm) -> SparseMatrix:
    """Returns the batch's adjacency matrix, normalised as asked."""
    x = batch.x
    dtype = x.dtype if x.is_floating_point() else None
    return cached(
        batch, ("adjacency", norm, dtype), lambda: adjacency(batch.edge_index, len(x), norm, dtype)
    )


def num_graphs(batch: Data) -> int:
    """Returns the number of graphs, padding included, without reading from the device."""
    if hasattr(batch, "num_graphs"):
        return batch.num_graphs
    return 1 if batch.batch is None else int(batch.batch.max()) + 1


def has_channel(batch: Data) -> bool:
    """Tells whether the training loop listens to ``add_loss`` and ``log_value``."""
    return isinstance(getattr(batch, "channel", None), Channel)


def add_loss(batch: Data, value: Tensor) -> None:
    """Adds a scalar, or the mean of one value a graph, to the training loss."""
    if has_channel(batch):
        batch.channel.losses.append(value)


def log_value(batch: Data, name: str, value: Tensor) -> None:
    """Logs a scalar, or the mean of one value a graph, with the epoch's training statistics."""
    if has_channel(batch):
        batch.channel.logs[name] = value.detach()
