"""GraphGym's stock modules with faster ``forward`` methods that can be stacked and captured.

A module is converted by changing its class, so its parameters and checkpoints stay the same.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models import head, layer
from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool

from graphgym_ext.ops.convolution import attend, attention_graph, convolve, plus
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.ops.norm import l2_normalize
from graphgym_ext.ops.segment import segment_extreme, segment_sum
from graphgym_ext.plugin import context
from graphgym_ext.train.activation import activate


def speed_up(model: Module) -> None:
    """Converts every stock module of the model. Subclasses are left alone."""
    for module in model.modules():
        if (fast := _FASTER.get(type(module))) and fast.covers(module):
            module.__class__ = fast


def _projects_first(x: Tensor, weight: Tensor) -> bool:
    """A linear map commutes with aggregation, which is cheapest on the narrower side."""
    return isinstance(x, SparseFeatures) or weight.size(0) < weight.size(1)


class _Fast:
    @staticmethod
    def covers(module: Any) -> bool:
        return True


class GCNConv(_Fast, layer.GCNConv):
    def forward(self, batch: Data) -> Data:
        batch.x = convolve(self.model, batch.x, context.operator(batch, "gcn"))
        return batch


class SAGEConv(_Fast, layer.SAGEConv):
    def forward(self, batch: Data) -> Data:
        conv, x, mean = self.model, batch.x, context.operator(batch, "mean")
        if _projects_first(x, conv.lin_l.weight):
            others = plus(mean @ (x @ conv.lin_l.weight.t()), conv.lin_l.bias)
        else:
            others = conv.lin_l(mean @ x)
        batch.x = others + conv.lin_r(x)
        return batch


class GINConv(_Fast, layer.GINConv):
    def forward(self, batch: Data) -> Data:
        # GraphGym fixes GIN's epsilon at zero.
        (first, act, second), x = self.model.nn, batch.x
        total = context.operator(batch, "sum")
        if _projects_first(x, first.weight):
            x = x @ first.weight.t()
            x = total @ x + x + first.bias
        else:
            x = first(total @ x + x)
        batch.x = second(act(x))
        return batch


class GATConv(_Fast, layer.GATConv):
    def forward(self, batch: Data) -> Data:
        conv, x, weight = self.model, batch.x, context.edge_weight(batch)
        graph = context.cached(
            batch,
            ("attention", conv.heads, x.dtype),
            lambda: attention_graph(batch.edge_index, len(x), conv.heads, x.dtype, weight),
        )
        batch.x = attend(conv, x, graph)
        return batch


class GeneralConv(_Fast, layer.GeneralConv):
    @staticmethod
    def covers(module: Any) -> bool:
        return not module.model.normalize or module.model.aggr in ("add", "sum")

    def forward(self, batch: Data) -> Data:
        conv, x = self.model, batch.x @ self.model.weight
        if conv.aggr in ("max", "min"):
            source, target = batch.edge_index
            out = segment_extreme(x.index_select(0, source), target, len(x), f"a{conv.aggr}")
        elif conv.normalize:
            out = context.operator(batch, "gcn_out") @ x
        else:
            out = context.operator(batch, "mean" if conv.aggr == "mean" else "sum") @ x
        out = plus(out, conv.bias)
        if cfg.gnn.self_msg != "none":
            out = out + (x if cfg.gnn.self_msg == "add" else batch.x @ conv.weight_self)
        batch.x = out
        return batch


class GeneralLayer(_Fast, layer.GeneralLayer):
    def forward(self, batch: Data | Tensor) -> Data | Tensor:
        batch = self.layer(batch)
        x = activate(self.post_layer, batch if isinstance(batch, Tensor) else batch.x)
        x = l2_normalize(x) if self.has_l2norm else x
        if isinstance(batch, Tensor):
            return x
        batch.x = x
        return batch


class GraphHead(_Fast, head.GNNGraphHead):
    @staticmethod
    def covers(module: Any) -> bool:
        return module.pooling_fun in (global_add_pool, global_mean_pool, global_max_pool)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor]:
        # Stock leaves the pooling function to find the number of graphs, which is a host read.
        x, size = batch.x, context.num_graphs(batch)
        if self.pooling_fun is global_max_pool:
            pooled = segment_extreme(x, batch.batch, size, "amax")
        else:
            pooled = segment_sum(x, batch.batch, size)
            if self.pooling_fun is global_mean_pool:
                pooled = pooled / torch.diff(batch.ptr).clamp_min(1).unsqueeze(1)
        batch.graph_feature = self.layer_post_mp(pooled)
        return batch.graph_feature, batch.y


_FASTER: dict[type, Any] = {fast.__bases__[1]: fast for fast in _Fast.__subclasses__()}
