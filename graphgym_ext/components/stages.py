"""Published stacks of layers as stages, and GraphGPS's two networks around them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from torch import Tensor
from torch.nn import Module, Sequential
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.init import init_weights
from torch_geometric.graphgym.models.gnn import FeatureEncoder, GNNPreMP
from yacs.config import CfgNode

from graphgym_ext.components.dcc import check_heads, projection
from graphgym_ext.config import plugins
from graphgym_ext.config.stock import OTHER_NAMES
from graphgym_ext.errors import InputError
from graphgym_ext.nn.rivals import classic, gps
from graphgym_ext.nn.rivals.grit import GRIT
from graphgym_ext.nn.rivals.subgraphormer import Subgraphormer
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import claim

_GLOBAL = ("Transformer", "None")

declare(
    Key("gnn.residual", False, "A residual around each layer of custom_gnn and vn_g."),
    Key("gnn.ffn", False, "A feed-forward block after each of those layers."),
    Key("gt.layer_type", "GINE+Transformer", "GPSModel's local and global parts."),
    Key("gt.layers", 3, "GPSModel's layers.", low=1, high=1000, search="int(2,8)"),
    Key("gt.n_heads", 8, "Its attention heads.", low=1),
    Key("gt.dim_hidden", 0, "Its width, which must be gnn.dim_inner. 0: that.", low=0),
    Key("gt.dropout", 0.0, "Its dropout.", low=0, high=1, dropout=True, search="uniform(0,0.3)"),
    Key("gt.attn_dropout", 0.0, "That of its attention.", low=0, high=1, search="uniform(0,0.6)"),
    Key("gt.batch_norm", True, "Batch norm after each of its parts."),
    Key(
        "grit.steps", 17, "Walk lengths, from 0 up, that GRIT's pairs start from.", low=1, high=256
    ),
    Key("subgraphormer.roots", 1.0, "Share of nodes that root a subgraph.", low=0.001, high=1),
)


class Stage(Module):
    """A projection, and what ``build`` makes of a width and a depth, with its own first weights."""

    def __init__(
        self, build: Callable[[int, int], Module], dim_in: int, dim_out: int, num_layers: int
    ) -> None:
        super().__init__()
        self.reads_edges = cfg.dataset.edge_encoder
        self.embedding, self.body = projection(dim_in, dim_out), build(dim_out, num_layers)

    def apply(self, fn: Callable[[Module], None]) -> Self:
        return self if fn is init_weights else super().apply(fn)

    def forward(self, batch: Data) -> Data:
        batch.x = self.embedding(batch.x)
        batch.x = self.body(context.graphs(batch, self.reads_edges)).x
        return batch


def _blocks(channels: int, count: int) -> list[Module]:
    gnn = cfg.gnn
    options = gnn.dropout, gnn.residual, gnn.ffn, register.act_dict[gnn.act]
    return [classic.classic_block(gnn.layer_type, channels, *options) for _ in range(count)]


def _gps(channels: int, count: int) -> Module:
    gt, act = cfg.gt, register.act_dict[cfg.gnn.act]
    local, far = gt.layer_type.split("+")
    parts = (
        None if far == "None" else gps.Attention(channels, gt.n_heads, gt.attn_dropout)
        for _ in range(count)
    )
    return Sequential(
        *(gps.GPSLayer(channels, local, p, gt.dropout, act, gt.batch_norm) for p in parts)
    )


def _mamba(channels: int, count: int) -> Module:
    options = cfg.gnn.dropout, register.act_dict[cfg.gnn.act]
    return Sequential(
        *(
            gps.GPSLayer(channels, "CustomGatedGCN", gps.Scan(channels), *options)
            for _ in range(count)
        )
    )


def _subgraphormer(channels: int, count: int) -> Module:
    options = cfg.gnn.dropout, cfg.dataset.edge_encoder, cfg.subgraphormer.roots
    return Subgraphormer(channels, count, cfg.gnn.att_heads, *options)


STAGES: dict[str, Callable[[int, int], Module]] = {
    "vn_g": lambda width, count: classic.VirtualNodeAfter(width, _blocks(width, count)),
    "grit": lambda width, count: GRIT(
        width, count, cfg.gnn.att_heads, cfg.grit.steps, cfg.gnn.dropout
    ),
    "subgraphormer": _subgraphormer,
    "graph_mamba": _mamba,
}


class StagedNetwork(Module):
    """GraphGym's encoders, first layers and head, around GraphGPS's layers."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        self.encoder, width = FeatureEncoder(dim_in), cfg.gnn.dim_inner
        dim_in = self.encoder.dim_in
        if cfg.gnn.layers_pre_mp:
            self.pre_mp, dim_in = GNNPreMP(dim_in, width, cfg.gnn.layers_pre_mp), width
        if cfg.model.type == "GPSModel":
            self.mp = Stage(_gps, dim_in, width, cfg.gt.layers)
        else:
            self.mp = Stage(
                lambda *size: Sequential(*_blocks(*size)), dim_in, width, cfg.gnn.layers_mp
            )
        self.post_mp = register.head_dict[cfg.gnn.head](dim_in=width, dim_out=dim_out)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        for part in self.children():
            batch = part(batch)
        return batch


@rule
def _check_stages(config: CfgNode) -> None:
    gnn, network = config.gnn, register.network_dict[config.model.type]
    ours = config.model.type if network is StagedNetwork else None
    staged = config.model.type == "gnn" and gnn.stage_type
    if ours == "custom_gnn" or staged == "vn_g":
        if gnn.layer_type not in classic.KINDS:
            raise InputError(
                f"{ours or staged} takes a gnn.layer_type among {', '.join(classic.KINDS)}, and "
                f"not {gnn.layer_type}."
            )
    elif staged and gnn.layer_type not in register.layer_dict:
        raise InputError(f"gnn.layer_type: {gnn.layer_type} is no layer of model.type: gnn.")
    elif staged and (gnn.residual or gnn.ffn) and not plugins.loaded():
        raise InputError(
            "gnn.residual and gnn.ffn need model.type: custom_gnn. See gnn.stage_type."
        )
    if staged == "subgraphormer":
        check_heads(config, "three times gnn.att_heads", 3 * gnn.att_heads)
    if ours and gnn.stage_type != "stack":
        raise InputError(
            f"model.type: {ours} has its own layers, so gnn.stage_type would do nothing."
        )
    if ours == "GPSModel":
        local, _, far = config.gt.layer_type.partition("+")
        if local not in gps.LOCAL or far not in _GLOBAL:
            raise InputError(
                f"gt.layer_type must join one of {', '.join(gps.LOCAL)} with a + to "
                f"{' or '.join(_GLOBAL)}, but is {config.gt.layer_type}."
            )
        if config.gt.dim_hidden not in (0, gnn.dim_inner):
            raise InputError("gt.dim_hidden must equal gnn.dim_inner, or be 0 to follow it.")
        check_heads(config, "gt.n_heads", config.gt.n_heads)


for _name, _build in STAGES.items():
    claim(register.stage_dict, _name, partial(Stage, _build))
for _name in ("custom_gnn", "GPSModel"):
    claim(register.network_dict, _name, StagedNetwork)
OTHER_NAMES["gnn.layer_type"] = classic.KINDS
