"""Readouts with parameters, and heads that own one, since a registered pooling cannot learn.

A readout is built from its width, and maps a batch to ``[G, width]``.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn import Dropout, Module, ModuleList, Sequential
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.layer import MLP, new_layer_config
from torch_geometric.nn import (
    AttentionalAggregation,
    DenseSAGEConv,
    GraphConv,
    GraphMultisetTransformer,
    Linear,
    SAGEConv,
    Set2Set,
    global_max_pool,
    global_mean_pool,
)
from torch_geometric.utils import coalesce, to_dense_batch
from yacs.config import CfgNode

from graphgym_ext.components.dcc import chunks_of, prototype_options
from graphgym_ext.errors import InputError
from graphgym_ext.nn.blocks import level_sizes
from graphgym_ext.nn.hierarchy import HierarchicalSinkhornPooling
from graphgym_ext.nn.rivals.selecting import asap
from graphgym_ext.nn.sinkhorn_pooling import SinkhornPooling
from graphgym_ext.ops.assignment import collapse_diagnostics
from graphgym_ext.ops.sparse import adjacency
from graphgym_ext.plugin import context
from graphgym_ext.plugin.context import with_loss
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import claim

declare(
    Key(
        "pool.clusters",
        16,
        "Clusters of DiffPool's and ENAHPool's first level, and seeds of GMT.",
        low=1,
        search=(4, 8, 16, 32),
    ),
    Key(
        "pool.ratio",
        0.5,
        "Share of nodes or clusters that each further level keeps.",
        low=0.01,
        high=0.99,
        search="uniform(0.2,0.8)",
    ),
    Key("pool.levels", 2, "Levels of a hierarchical model.", low=1, high=20, search="int(1,3)"),
    Key(
        "pool.layers",
        1,
        "Convolutions on each coarse graph of hierarchical_sinkhorn.",
        low=0,
        high=100,
    ),
    Key("pool.steps", 3, "Processing steps of the set2set readout.", low=1, search="int(1,6)"),
)

PADS_GRAPHS = "it pads every graph to the batch's largest"


class SinkhornReadout(Module):
    """:class:`graphgym_ext.nn.SinkhornPooling`, set by the ``dcc`` keys."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool = SinkhornPooling(channels, **prototype_options())

    def forward(self, batch: Data) -> Tensor:
        units = self.pool.encoder(batch.x, chunks_of(batch, self.pool.encoder))
        if self.training and context.has_channel(batch):
            entropy = collapse_diagnostics(units.mass.detach())["entropy"]
            context.log_value(batch, "pooler_entropy", entropy)
        return self.pool.read_out(units)


class HierarchicalReadout(HierarchicalSinkhornPooling):
    """Its first level has ``dcc.prototypes`` units."""

    def __init__(self, channels: int) -> None:
        options = prototype_options()
        sizes = level_sizes(options.pop("num_prototypes"), cfg.pool.ratio, cfg.pool.levels)
        super().__init__(channels, sizes, cfg.pool.layers, cfg.gnn.dropout, **options)

    def forward(self, batch: Data) -> Tensor:
        return super().forward(context.graphs(batch))


class AttentionReadout(Module):
    """A mean of the nodes, weighted by the softmax of a linear score."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool = AttentionalAggregation(Linear(channels, 1, bias=False))

    def forward(self, batch: Data) -> Tensor:
        return self.pool(batch.x, batch.batch, dim_size=context.num_graphs(batch))


class Set2SetReadout(Module):
    """Set2Set, projected from twice the width."""

    plain_only = "an LSTM has no batching rule"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool = Set2Set(channels, cfg.pool.steps)
        self.lin = Linear(2 * channels, channels)

    def forward(self, batch: Data) -> Tensor:
        return self.lin(self.pool(batch.x, batch.batch, dim_size=context.num_graphs(batch)))


class GMTReadout(Module):
    """The Graph Multiset Transformer, with ``gnn.att_heads`` heads."""

    plain_only = PADS_GRAPHS

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool = GraphMultisetTransformer(channels, cfg.pool.clusters, heads=cfg.gnn.att_heads)

    def forward(self, batch: Data) -> Tensor:
        return self.pool(batch.x, batch.batch, dim_size=context.num_graphs(batch))


class DiffPoolReadout(Module):
    """One DiffPool level with its link and entropy losses, a convolution, and a maximum."""

    plain_only = PADS_GRAPHS

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.assign = SAGEConv(channels, cfg.pool.clusters)
        self.conv = DenseSAGEConv(channels, channels, normalize=True)

    def forward(self, batch: Data) -> Tensor:
        size = context.num_graphs(batch)
        x, mask = to_dense_batch(batch.x, batch.batch, batch_size=size)
        s, _ = to_dense_batch(self.assign(batch.x, batch.edge_index), batch.batch, batch_size=size)
        s = s.softmax(2) * mask.unsqueeze(2)
        # No [nodes, nodes] matrix is made: |A - SS'|^2 is |A|^2 - 2 tr(S'AS) + |S'S|^2.
        flat, weight = s[mask], context.edge_weight(batch)
        gathered = adjacency(batch.edge_index.flip(0), len(flat), "sum", s.dtype, weight) @ flat
        coarse = s.mT @ to_dense_batch(gathered.to(s.dtype), batch.batch, batch_size=size)[0]
        out = self.conv(s.mT @ x, coarse).relu().amax(1)
        if not self.training:
            return out
        weight = s.new_ones(batch.edge_index.size(1)) if weight is None else weight
        entries = coalesce(batch.edge_index, weight, len(flat))[1]
        square = entries.square().sum() - 2 * (flat * gathered).sum() + (s.mT @ s).square().sum()
        link_loss = square.clamp_min(1e-12).sqrt() / (size * s.size(1) ** 2)
        return with_loss(batch, out, link_loss - (s * (s + 1e-15).log()).sum(2).mean())


class ASAPReadout(Module):
    """Two ASAP levels, each followed by a convolution. Every level adds its mean and maximum."""

    plain_only = "the coarse graph's size depends on the data"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pools = ModuleList(asap(channels, cfg.pool.ratio) for _ in range(2))
        self.convs = ModuleList(GraphConv(channels, channels, aggr="mean") for _ in range(2))
        self.lin = Linear(2 * channels, channels)

    def forward(self, batch: Data) -> Tensor:
        x, edge_index, weight, graph = batch.x, batch.edge_index, None, batch.batch
        size = context.num_graphs(batch)
        out = self._summary(x, graph, size)
        for pool, conv in zip(self.pools, self.convs, strict=True):
            x, edge_index, weight, graph, _ = pool(x, edge_index, weight, graph)
            x = conv(x, edge_index, weight).relu()
            out = out + self._summary(x, graph, size)
        return self.lin(out)

    @staticmethod
    def _summary(x: Tensor, graph: Tensor, size: int) -> Tensor:
        return torch.cat([global_mean_pool(x, graph, size), global_max_pool(x, graph, size)], 1)


READOUTS: dict[str, Callable[[int], Module]] = {
    "sinkhorn": SinkhornReadout,
    "hierarchical_sinkhorn": HierarchicalReadout,
    "attention": AttentionReadout,
    "set2set": Set2SetReadout,
    "gmt": GMTReadout,
    "diffpool": DiffPoolReadout,
    "asap": ASAPReadout,
}


class FixedReadout(Module):
    """A function from GraphGym's pooling registry."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.pool = register.pooling_dict[name]
        self.takes_size = name in ("add", "mean", "max")

    def forward(self, batch: Data) -> Tensor:
        size = [context.num_graphs(batch)] if self.takes_size else []
        return self.pool(batch.x, batch.batch, *size)


class ReadoutHead(Module):
    """A fresh readout, then GraphGym's ``gnn.layers_post_mp`` layers."""

    def __init__(self, dim_in: int, dim_out: int, readout: str | None = None) -> None:
        super().__init__()
        name = readout or cfg.model.graph_pooling
        self.readout = READOUTS[name](dim_in) if name in READOUTS else FixedReadout(name)
        self.layer_post_mp = self.classifier(dim_in, dim_out)

    def classifier(self, dim_in: int, dim_out: int) -> Module:
        layers = cfg.gnn.layers_post_mp
        return MLP(new_layer_config(dim_in, dim_out, layers, has_act=False, has_bias=True, cfg=cfg))

    def forward(self, batch: Data) -> tuple[Tensor, Tensor]:
        batch.graph_feature = self.layer_post_mp(self.readout(batch))
        return batch.graph_feature, batch.y


class HalvingHead(ReadoutHead):
    """Any readout, then two hidden layers that each halve the width."""

    def classifier(self, dim_in: int, dim_out: int) -> Module:
        return _perceptron([dim_in, max(1, dim_in // 2), max(1, dim_in // 4), dim_out], 0.0)


class DropoutHead(ReadoutHead):
    """Any readout, then ``gnn.layers_post_mp`` layers with dropout before each, and no norm."""

    def classifier(self, dim_in: int, dim_out: int) -> Module:
        return _perceptron([dim_in] * cfg.gnn.layers_post_mp + [dim_out], cfg.gnn.dropout)


def _perceptron(widths: list[int], dropout: float) -> Module:
    layers = []
    for dim_in, dim_out in pairwise(widths):
        layers += [Dropout(dropout), Linear(dim_in, dim_out), register.act_dict[cfg.gnn.act]()]
    return Sequential(*layers[:-1])


def _needs_own_head(name: str, *_: object, **__: object) -> NoReturn:
    raise InputError(f"model.graph_pooling: {name} has parameters. Set gnn.head: {name} as well.")


@rule
def _choose_head(config: CfgNode) -> None:
    head, pooling = config.gnn.head, config.model.graph_pooling
    if config.dataset.task != "graph":
        if head in READOUTS or head in _HEADS:
            raise InputError(f"gnn.head: {head} needs dataset.task: graph.")
    elif head in ("default", "graph") and pooling in READOUTS:
        config.gnn.head = pooling
    elif head in READOUTS and pooling != head:
        if pooling != "add":  # GraphGym's default, which the user may never have written.
            raise InputError(
                f"gnn.head: {head} brings its own readout, but model.graph_pooling is {pooling}. "
                "Leave gnn.head at default."
            )
        config.model.graph_pooling = head


_HEADS = {"san_graph": HalvingHead, "mlp_graph": DropoutHead}
for _name, _head in _HEADS.items():
    claim(register.head_dict, _name, _head)
for _name in READOUTS:
    claim(register.head_dict, _name, partial(ReadoutHead, readout=_name))
    claim(register.pooling_dict, _name, partial(_needs_own_head, _name))
