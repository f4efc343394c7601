"""Layers and stages that ADC-GNN is compared with, on PyG's modules."""

from typing import Any

from torch import Tensor
from torch.nn import LayerNorm, Module, ModuleList, ReLU, Sequential
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.gnn import GNNLayer
from torch_geometric.graphgym.models.layer import LayerConfig
from torch_geometric.nn import (
    GINConv,
    GINEConv,
    GPSConv,
    Linear,
    ResGatedGraphConv,
    global_mean_pool,
)
from yacs.config import CfgNode

from graphgym_ext.components.dcc import check_heads, projection
from graphgym_ext.components.encoders import edge_features
from graphgym_ext.components.readouts import PADS_GRAPHS
from graphgym_ext.nn.rivals.gated_gcn import GatedGCNConv, drop_last_edge_update
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import rule
from graphgym_ext.plugin.registry import WRAPPERS, claim


def _mlp(dim_in: int, dim_out: int) -> Module:
    return Sequential(Linear(dim_in, dim_out), ReLU(), Linear(dim_out, dim_out))


def _encoded_edges(batch: Data, used: bool) -> dict[str, Tensor]:
    return {"edge_attr": batch.edge_attr} if used else {}


class GINELayer(Module):
    """GIN with edge features: the encoder's, or else the ``dataset.edge_dim`` raw ones."""

    reads_edges = True

    def __init__(self, layer_config: LayerConfig, **kwargs: Any) -> None:
        super().__init__()
        dim_in = layer_config.dim_in
        self.edge_dim = cfg.gnn.dim_inner if cfg.dataset.edge_encoder else layer_config.edge_dim
        self.project = projection(self.edge_dim, dim_in)
        self.model = GINEConv(_mlp(dim_in, layer_config.dim_out))

    def forward(self, batch: Data) -> Data:
        edge_attr = self.project(edge_features(batch, self.edge_dim).to(batch.x.dtype))
        batch.x = self.model(batch.x, batch.edge_index, edge_attr)
        return batch


class GatedGCNLayer(GatedGCNConv):
    """GatedGCN. Its edge states start from the edge encoder's, if any, and pass between layers."""

    def __init__(self, layer_config: LayerConfig, **kwargs: Any) -> None:
        super().__init__(layer_config.dim_in, layer_config.dim_out, cfg.gnn.dropout)
        self.reads_edges = cfg.dataset.edge_encoder

    def forward(self, batch: Data) -> Data:  # type: ignore[override]
        state = getattr(batch, "edge_state", batch.edge_attr if self.reads_edges else None)
        batch.x, batch.edge_state = super().forward(batch.x, batch.edge_index, state)
        return batch


class ResGatedLayer(Module):
    """PyG's gated layer, which neither divides by its gates nor updates the edges."""

    def __init__(self, layer_config: LayerConfig, **kwargs: Any) -> None:
        super().__init__()
        self.reads_edges = cfg.dataset.edge_encoder
        self.model = ResGatedGraphConv(
            layer_config.dim_in,
            layer_config.dim_out,
            edge_dim=cfg.gnn.dim_inner if self.reads_edges else None,
            bias=layer_config.has_bias,
        )

    def forward(self, batch: Data) -> Data:
        batch.x = self.model(batch.x, batch.edge_index, **_encoded_edges(batch, self.reads_edges))
        return batch


class VirtualNodeStage(Module):
    """Residual layers of ``gnn.layer_type``. Between them, a virtual node for each graph reads the
    mean of its nodes, and is added to each of them."""

    def __init__(self, dim_in: int, dim_out: int, num_layers: int) -> None:
        super().__init__()
        self.embedding = projection(dim_in, dim_out)
        self.layers = ModuleList(GNNLayer(dim_out, dim_out) for _ in range(num_layers))
        self.updates = ModuleList(
            Sequential(_mlp(dim_out, dim_out), LayerNorm(dim_out)) for _ in range(num_layers - 1)
        )

    def forward(self, batch: Data) -> Data:
        batch.x = self.embedding(batch.x)
        virtual = batch.x.new_zeros(())
        for depth, layer in enumerate(self.layers):
            if depth:
                mean = global_mean_pool(batch.x, batch.batch, context.num_graphs(batch))
                virtual = virtual + self.updates[depth - 1](virtual + mean)
                batch.x = batch.x + (virtual if batch.batch is None else virtual[batch.batch])
            x = batch.x
            batch = layer(batch)
            batch.x = x + batch.x
        return batch


class GPSStage(Module):
    """GraphGPS: GIN, or GINE with an edge encoder, beside attention over each graph's nodes."""

    plain_only, pads = PADS_GRAPHS, True

    def __init__(self, dim_in: int, dim_out: int, num_layers: int) -> None:
        super().__init__()
        self.reads_edges = cfg.dataset.edge_encoder
        self.pair_floats = 4 * cfg.gnn.att_heads
        local = GINEConv if self.reads_edges else GINConv
        self.embedding = projection(dim_in, dim_out)
        self.layers = ModuleList(
            GPSConv(
                dim_out,
                local(_mlp(dim_out, dim_out)),
                heads=cfg.gnn.att_heads,
                dropout=cfg.gnn.dropout,
                act=register.act_dict[cfg.gnn.act](),
                norm="batch_norm" if cfg.gnn.batchnorm else None,
            )
            for _ in range(num_layers)
        )

    def forward(self, batch: Data) -> Data:
        batch.x = self.embedding(batch.x)
        edges = _encoded_edges(batch, self.reads_edges)
        for layer in self.layers:
            batch.x = layer(batch.x, batch.edge_index, batch.batch, **edges)
        return batch


@rule
def _check_attention(config: CfgNode) -> None:
    parts = config.gnn.head, config.model.graph_pooling, config.model.type
    if config.gnn.stage_type in ("gps", "grit") or "gmt" in parts:
        check_heads(config, "gnn.att_heads", config.gnn.att_heads)


claim(register.layer_dict, "gineconv", GINELayer)
claim(register.layer_dict, "gatedgcnconv", GatedGCNLayer)
claim(register.layer_dict, "resgatedconv", ResGatedLayer)
WRAPPERS.insert(0, drop_last_edge_update)
claim(register.stage_dict, "virtualnode", VirtualNodeStage)
claim(register.stage_dict, "gps", GPSStage)
