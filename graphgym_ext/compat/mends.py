"""Corrections to GraphGym's stock model, where it ignores the config or cannot run."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.init import init_weights
from torch_geometric.graphgym.models import encoder, gnn, layer
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_remaining_self_loops

from graphgym_ext.errors import InputError
from graphgym_ext.ops.norm import l2_normalize
from graphgym_ext.plugin import context


def mend(model: Any) -> None:
    """Corrects a newly built model in place."""
    if type(model) is gnn.GNN and not hasattr(model, "pre_mp") and not hasattr(model, "mp"):
        # With no layer before it, the head gets the features and not gnn.dim_inner.
        width = model.encoder.dim_in
        model.post_mp = register.head_dict[cfg.gnn.head](dim_in=width, dim_out=cfg.share.dim_out)
        model.post_mp.apply(init_weights)
    for module in list(model.modules()):
        if type(module) is layer.MLP and len(module.model) > 1:
            _configure_hidden_layers(module)
        elif type(module) is layer.GATConv and cfg.gnn.att_heads > 1:
            _add_heads(module)
        elif type(module) is layer.GeneralEdgeConv:
            module.__class__ = EdgeConv
        elif type(module) is layer.GeneralSampleEdgeConv:
            module.__class__ = SampleEdgeConv
        elif type(module) is gnn.GNNStackStage:
            module.__class__ = StackStage
        elif type(module) is gnn.FeatureEncoder and hasattr(module, "edge_encoder_bn"):
            module.edge_encoder_bn.__class__ = layer.BatchNorm1dEdge


def _configure_hidden_layers(mlp: layer.MLP) -> None:
    """Stock gives them ReLU and L2 normalisation, and no BatchNorm or dropout, come what may."""
    first, last = mlp.model[0].Layer_0.layer.model, mlp.model[1].model
    depth = len(list(mlp.model[0].children()))
    config = layer.new_layer_config(first.in_channels, last.in_channels, depth, True, True, cfg)
    mlp.model[0] = layer.GeneralMultiLayer("linear", replace(config, dim_inner=last.in_channels))


def _add_heads(gat: layer.GATConv) -> None:
    conv, heads = gat.model, cfg.gnn.att_heads
    if conv.out_channels % heads:
        raise InputError(f"gnn.att_heads: {heads} cannot share a width of {conv.out_channels}.")
    width = conv.out_channels // heads
    gat.model = GATConv(conv.in_channels, width, heads=heads, bias=conv.bias is not None)


class StackStage(gnn.GNNStackStage):
    """GraphGym's stage, except that ``skipsum`` skips nothing around a layer that changes width."""

    def forward(self, batch: Data) -> Data:
        kind = cfg.gnn.stage_type
        for index, conv in enumerate(self.children(), 1):
            x = batch.x
            batch = conv(batch)
            if kind == "skipsum" and x.shape == batch.x.shape:
                batch.x = x + batch.x
            elif kind == "skipconcat" and index < self.num_layers:
                batch.x = torch.cat([x, batch.x], dim=1)
        # In the other stages the last layer has just normalised these same rows.
        if cfg.gnn.l2norm and kind == "skipsum":
            batch.x = l2_normalize(batch.x)
        return batch


def _convolve_edges(conv: Any, batch: Data, kept: Tensor | slice) -> Data:
    edges, features = batch.edge_index[:, kept], batch.edge_attr[kept]
    weight = context.edge_weight(batch)
    weight = None if weight is None else weight[kept].to(batch.x.dtype)
    if conv.normalize:  # Stock adds self-loops, in this order, but gives them no features.
        features = add_remaining_self_loops(edges, features, 0, len(batch.x))[1]
    batch.x = conv(batch.x, edges, weight, features)
    return batch


class EdgeConv(layer.GeneralEdgeConv):
    def forward(self, batch: Data) -> Data:
        return _convolve_edges(self.model, batch, slice(None))


class SampleEdgeConv(layer.GeneralSampleEdgeConv):
    plain_only = "it draws edges at random"

    def forward(self, batch: Data) -> Data:
        kept = torch.rand(batch.edge_index.size(1)) < self.keep_edge
        return _convolve_edges(self.model, batch, kept)


class IntegerEncoder(encoder.IntegerFeatureEncoder):
    """GraphGym's encoder, which its own model never tells how many categories there are."""

    def __init__(self, emb_dim: int, num_classes: int | None = None) -> None:
        super().__init__(emb_dim, num_classes or cfg.share.num_node_types)


register.node_encoder_dict["Integer"] = IntegerEncoder
