"""What a layer can ask of the batch that it is given, under our loop or GraphGym's."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from graphgym_ext.errors import InputError
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.native import native
from graphgym_ext.ops.sparse import Norm, SparseMatrix, adjacency
from graphgym_ext.train.forward import Channel

NO_EDGE_FEATURES = "This model reads edge features, but the dataset has none."


@native
def cached[T](batch: Data, key: Hashable, build: Callable[[], T]) -> T:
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


def edge_weight(batch: Data) -> Tensor | None:
    """Returns the weights by which edges carry messages, if the config uses the data's."""
    weight = getattr(batch, "message_weight", None)
    if weight is not None and len(weight) != batch.edge_index.size(1):
        raise InputError(
            "A layer has changed the edges but not batch.message_weight. Change both, or set "
            "dataset.weight_column to none."
        )
    return weight


def operator(batch: Data, norm: Norm) -> SparseMatrix:
    """Returns the batch's weighted adjacency matrix, normalised as asked."""
    x = batch.x
    dtype = x.dtype if x.is_floating_point() else None
    return cached(
        batch,
        ("adjacency", norm, dtype),
        lambda: adjacency(batch.edge_index, len(x), norm, dtype, edge_weight(batch)),
    )


def num_graphs(batch: Data) -> int:
    """Returns the number of graphs, padding included, without reading from the device."""
    if hasattr(batch, "num_graphs"):
        return batch.num_graphs
    return 1 if batch.batch is None else int(batch.batch.max()) + 1


def graphs(batch: Data, edges: bool = False) -> Graphs:
    """Returns the batch as poolers take it, with its edge features if ``edges``."""
    x, index = batch.x, batch.edge_index
    owner = index.new_zeros(len(x)) if batch.batch is None else batch.batch
    edge_attr = batch.edge_attr if edges else None
    return Graphs(x, index, owner, num_graphs(batch), edge_weight(batch), edge_attr)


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


def with_loss(batch: Data, x: Tensor, loss: Tensor) -> Tensor:
    """Adds the mean of ``loss`` to whatever any loop minimises through ``x``, and returns ``x``."""
    if has_channel(batch):
        add_loss(batch, loss)
        return x
    # GraphGym's losses see only (pred, true), so the term joins when the gradient reaches x.
    return _AttachLoss.apply(x, loss.mean())


class _AttachLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, loss: Tensor) -> Tensor:
        ctx.save_for_backward(loss)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return grad, torch.ones_like(ctx.saved_tensors[0])
