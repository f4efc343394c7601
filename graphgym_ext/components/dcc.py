"""The ``dccconv`` layer and the ``adc`` stage."""

from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import Identity, Module, ModuleList
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.layer import GeneralLayer, LayerConfig, new_layer_config
from torch_geometric.nn import Linear
from yacs.config import CfgNode

from graphgym_ext.errors import InputError, suggest
from graphgym_ext.nn.dcc_conv import DCCConv
from graphgym_ext.nn.prototype_encoder import (
    AGGREGATES,
    ASSIGNMENTS,
    INTERACTIONS,
    PrototypeEncoder,
)
from graphgym_ext.nn.squeeze_excitation import SqueezeExcitation
from graphgym_ext.ops.assignment import collapse_diagnostics
from graphgym_ext.ops.chunks import Chunks, Spans
from graphgym_ext.plugin import context
from graphgym_ext.plugin.context import with_loss
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import claim

declare(
    Key(
        "dcc.prototypes",
        16,
        "Prototypes in each DCC layer and in the Sinkhorn pooler.",
        low=1,
        search=(4, 8, 16, 32),
    ),
    Key(
        "dcc.temperature",
        0.1,
        "Divides the cosines. Lower gives harder assignments.",
        low=1e-4,
        search="loguniform(0.05,1)",
    ),
    Key("dcc.iterations", 3, "Sinkhorn rounds.", low=0, search="int(1,5)"),
    Key(
        "dcc.tau", 0.3, "Strength of Sinkhorn's balancing.", low=0, high=1, search="uniform(0.1,1)"
    ),
    Key("dcc.heads", 4, "Attention heads among the units. Must divide gnn.dim_inner.", low=1),
    Key(
        "dcc.conv",
        "auto",
        "The registered layer inside DCC and between the DCC layers of the adc stage. "
        "auto is gineconv with an edge encoder, else ginconv.",
    ),
    Key(
        "dcc.aggregate",
        "auto",
        "How nodes add up into a unit. auto is sum on graph tasks, else mean.",
        ("auto", *AGGREGATES),
    ),
    Key("dcc.assignment", "sinkhorn", "How DCC assigns nodes to prototypes.", ASSIGNMENTS),
    Key(
        "dcc.interaction",
        "attention",
        "How DCC's units interact. none drops the high level.",
        (*INTERACTIONS, "none"),
    ),
    Key(
        "dcc.aux_weight",
        1.0,
        "Weight of the DMoN or MinCut loss of each DCC layer.",
        low=0,
        search="loguniform(0.01,3)",
    ),
)


def prototype_options() -> dict[str, Any]:
    """Returns the arguments that DCC and the Sinkhorn pooler share."""
    automatic = "sum" if cfg.dataset.task == "graph" else "mean"
    return {
        "num_prototypes": cfg.dcc.prototypes,
        "temperature": cfg.dcc.temperature,
        "iterations": cfg.dcc.iterations,
        "tau": cfg.dcc.tau,
        "heads": cfg.dcc.heads,
        "aggregate": automatic if cfg.dcc.aggregate == "auto" else cfg.dcc.aggregate,
    }


def chunks_of(batch: Data, encoder: PrototypeEncoder) -> Chunks | Spans:
    """Returns the batch's layout, which all its layers share."""
    units, graphs = len(encoder.prototypes), context.num_graphs(batch)
    plain = encoder.needs_edges or not encoder.iterations or not context.has_channel(batch)
    if not plain and Spans.serve(batch.x, units, graphs):
        return Spans(batch.ptr)
    return context.cached(batch, "chunks", lambda: Chunks.of(batch.x, batch.batch, graphs))


def projection(dim_in: int, dim_out: int) -> Module:
    """Returns a linear map where the widths differ."""
    return Identity() if dim_in == dim_out else Linear(dim_in, dim_out)


def _inner_conv() -> str:
    if cfg.dcc.conv != "auto":
        return cfg.dcc.conv
    return "gineconv" if cfg.dataset.edge_encoder else "ginconv"


class DCCLayer(DCCConv):
    """:class:`DCCConv` on batches, around the registered layer that ``dcc.conv`` names."""

    def __init__(self, layer_config: LayerConfig, **kwargs: Any) -> None:
        channels = layer_config.dim_out
        project = projection(layer_config.dim_in, channels)
        inner = replace(layer_config, dim_in=channels, has_bias=True)
        conv = register.layer_dict[_inner_conv()](inner, **kwargs)
        parts = {"assignment": cfg.dcc.assignment, "interaction": cfg.dcc.interaction}
        super().__init__(channels, conv, project=project, **parts, **prototype_options())
        self.aux_weight = cfg.dcc.aux_weight

    def forward(self, batch: Data) -> Data:  # type: ignore[override]
        x = batch.x = self.project(batch.x)
        batch = self.conv(batch)
        if self.fusion is None:
            return batch
        adjacency = context.operator(batch, "sum") if self.fusion.encoder.needs_edges else None
        batch.x, _, units = self.fusion(
            x, batch.x, chunks_of(batch, self.fusion.encoder), adjacency
        )
        if self.training and units.loss is not None:
            batch.x = with_loss(batch, batch.x, self.aux_weight * units.loss)
        if self.training and context.has_channel(batch):
            _log_diagnostics(batch, units.mass.detach())
        return batch


def _log_diagnostics(batch: Data, mass: Tensor) -> None:
    # GraphGym does not tell a layer its depth, so count the DCC layers that have logged.
    depth = 1
    while f"dcc{depth}_entropy" in batch.channel.logs:
        depth += 1
    for name, value in collapse_diagnostics(mass).items():
        context.log_value(batch, f"dcc{depth}_{name}", value)


class ADCStage(Module):
    """ADC-GNN: an embedding, a convolution, then ``num_layers`` that alternate DCC and convolution.

    Each layer has a residual around it and GraphGym's normalisation, dropout and activation
    inside. Squeeze-and-excitation follows each DCC layer.
    """

    def __init__(self, dim_in: int, dim_out: int, num_layers: int) -> None:
        super().__init__()
        self.embedding = projection(dim_in, dim_out)
        self.layers = ModuleList(
            GeneralLayer(
                "dccconv" if depth % 2 else _inner_conv(),
                new_layer_config(dim_out, dim_out, 1, has_act=True, has_bias=False, cfg=cfg),
            )
            for depth in range(num_layers + 1)
        )
        self.excitations = ModuleList(
            SqueezeExcitation(dim_out) for _ in range((num_layers + 1) // 2)
        )

    def forward(self, batch: Data) -> Data:
        batch.x = self.embedding(batch.x)
        for depth, layer in enumerate(self.layers):
            x = batch.x
            batch = layer(batch)
            if depth % 2:
                excite = self.excitations[depth // 2]
                batch.x = excite(batch.x, batch.batch, context.num_graphs(batch))
            batch.x = x + batch.x
        return batch


@rule
def _check_dcc(config: CfgNode) -> None:
    conv, gnn = config.dcc.conv, config.gnn
    if conv != "auto" and (conv == "dccconv" or conv not in register.layer_dict):
        valid = {"auto", *register.layer_dict} - {"dccconv"}
        raise InputError(f"dcc.conv: '{conv}' is not a convolution. {suggest(conv, valid)}")
    has_dcc = gnn.stage_type == "adc" or gnn.layer_type == "dccconv"
    attends = has_dcc and config.dcc.interaction == "attention"
    if attends or any(name.endswith("sinkhorn") for name in (gnn.head, config.model.graph_pooling)):
        check_heads(config, "dcc.heads", config.dcc.heads)


def check_heads(config: CfgNode, key: str, heads: int) -> None:
    """Refuses a width that attention cannot split. A budget chooses its own width."""
    if config.gnn.dim_inner % heads and not config.model.get("budget"):
        raise InputError(
            f"gnn.dim_inner ({config.gnn.dim_inner}) must be a multiple of {key} ({heads})."
        )


claim(register.layer_dict, "dccconv", DCCLayer)
claim(register.stage_dict, "adc", ADCStage)
