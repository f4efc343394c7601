"""LEDF's backbones and rivals as values of ``model.type``."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import BatchNorm1d, LayerNorm, Module
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from yacs.config import CfgNode

from graphgym_ext.components.ledf import BatchLEDF, logit_width, predictions
from graphgym_ext.errors import InputError
from graphgym_ext.nn import node_models as models
from graphgym_ext.nn.node_models.jknet import JK_MODES
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import Key, declare, ranges, rule
from graphgym_ext.plugin.registry import claim

declare(
    Key(
        "backbone.input_dropout",
        0.0,
        "Dropout on a node model's input.",
        low=0,
        high=1,
        dropout=True,
        search="uniform(0,0.8)",
    ),
    Key(
        "backbone.residual",
        False,
        "Adds a linear map of each layer's input to its output.",
        search=(False, True),
    ),
    Key(
        "backbone.classifier",
        False,
        "Makes every layer a hidden one, and adds a linear classifier.",
        search=(False, True),
    ),
    Key("backbone.layer_norm", False, "Layer norm after each hidden layer, not gnn.batchnorm's."),
    Key("appnp.steps", 10, "APPNP's propagation steps.", low=0, high=1000, search="int(2,20)"),
    Key(
        "appnp.alpha",
        0.1,
        "APPNP's teleport probability.",
        low=0,
        high=1,
        search="uniform(0.05,0.9)",
    ),
    Key(
        "gcnii.alpha",
        0.1,
        "Weight of GCNII's initial residual.",
        low=0,
        high=1,
        search="uniform(0.05,0.6)",
    ),
    Key(
        "gcnii.theta",
        0.5,
        "Strength of GCNII's weights: its paper's lambda.",
        low=0,
        search="uniform(0.3,1.5)",
    ),
    Key(
        "gcnii.weight_decay",
        0.01,
        "Weight decay of GCNII's convolutions.",
        low=0,
        search="loguniform(1e-5,3e-2)",
    ),
    Key(
        "jknet.mode",
        "mean",
        "How JKNet merges its layers.",
        choices=JK_MODES,
        search=tuple(JK_MODES),
    ),
    Key("ndls.steps", 200, "Bound on NDLS's smoothing of features.", low=1, high=1000),
    Key(
        "ndls.epsilon",
        0.03,
        "Distance from the limit at which features stop.",
        low=0,
        search=(0.01, 0.03, 0.05),
    ),
    Key("ndls.label_steps", 10, "Bound on NDLS's smoothing of predictions.", low=1, high=1000),
    Key(
        "ndls.label_epsilon",
        0.05,
        "Distance from the limit at which predictions stop.",
        low=0,
        search=(0.01, 0.03, 0.05),
    ),
    Key("irc.steps", 2, "Propagation rounds before the MLP.", low=0, high=1000, search="int(1,10)"),
    Key("irc.epsilon", 0.1, "Weight of the unpropagated features.", low=0, search="uniform(0,1)"),
)

# Each model, and the keys that hold its arguments.
STACK = {"residual": "backbone.residual", "classifier": "backbone.classifier"}
MODELS: dict[str, tuple[Callable[..., models.NodeModel], dict[str, str]]] = {
    "mlp": (models.MLP, STACK),
    "gcn": (models.GCN, STACK),
    "sage": (models.SAGE, STACK),
    "gat": (models.GAT, {**STACK, "heads": "gnn.att_heads"}),
    "gin": (models.GIN, STACK),
    "appnp": (models.APPNP, {**STACK, "steps": "appnp.steps", "alpha": "appnp.alpha"}),
    "jknet": (models.JKNet, {"mode": "jknet.mode"}),
    "gcnii": (models.GCNII, {"alpha": "gcnii.alpha", "theta": "gcnii.theta"}),
    "ndls": (models.NDLS, {name: f"ndls.{name}" for name in cfg.ndls}),
    "h2gcn": (models.H2GCN, {}),
    "irc": (models.IRC, {"steps": "irc.steps", "epsilon": "irc.epsilon"}),
}

# Keys of GraphGym's own network, at the values that ask nothing of these models.
GNN_ONLY = {
    "gnn.layer_type": "generalconv",
    "gnn.stage_type": "stack",
    "gnn.layers_pre_mp": 0,
    "gnn.layers_post_mp": 1,
    "gnn.agg": "add",
    "dataset.node_encoder": False,
    "dataset.edge_encoder": False,
}


@ranges
def _depths(config: dict[str, Any]) -> dict[str, Any]:
    name = config["model"]["type"]
    if name == "gcnii":
        return {"gnn.layers_mp": (4, 8, 16, 32, 64), "gnn.dim_inner": (64, 128, 256)}
    shallow = name in ("mlp", "appnp", "ndls", "h2gcn", "irc")
    return {"gnn.layers_mp": "int(1,3)"} if shallow else {}


def _value(config: CfgNode, key: str) -> Any:
    group, name = key.split(".")
    return config[group][name]


@rule
def _refuse_what_the_model_would_ignore(config: CfgNode) -> None:
    name = config.model.type
    if name not in MODELS:
        if name == "gnn" and any(config.backbone.values()):
            raise InputError(f"The backbone.* keys need a model.type among {', '.join(MODELS)}.")
        return
    if config.dataset.task != "node" or config.gnn.head not in ("default", "node", "ledf"):
        raise InputError(f"model.type: {name} needs dataset.task: node and gnn.head: node or ledf.")
    if config.gnn.layers_mp < 1:
        raise InputError(f"model.type: {name} needs gnn.layers_mp of at least 1.")
    for option in STACK:
        if config.backbone[option] and option not in MODELS[name][1]:
            raise InputError(f"model.type: {name} has no use for backbone.{option}.")
    refuse_unread(config, GNN_ONLY)


def refuse_unread(config: CfgNode, neutrals: dict[str, Any]) -> None:
    """Refuses any value but these, for keys that the config's network does not read."""
    name = config.model.type
    for key, neutral in neutrals.items():
        # GraphGym turns its default of no layers after message passing into one.
        if (_value(config, key) or neutral) != neutral:
            raise InputError(
                f"model.type: {name} has its own layers, so {key} would do nothing. "
                "Remove the key, or set model.type: gnn."
            )


class NodeNetwork(Module):
    """The node model that ``model.type`` names, under LEDF if ``gnn.head`` says so."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        _refuse_what_the_model_would_ignore(cfg)  # A stock script runs no rules.
        model, keys = MODELS[cfg.model.type]
        arguments = {name: _value(cfg, key) for name, key in keys.items()}
        norm = partial(BatchNorm1d, eps=cfg.bn.eps, momentum=cfg.bn.mom)
        layers = models.Layers(
            in_channels=dim_in,
            hidden_channels=cfg.gnn.dim_inner,
            out_channels=logit_width(dim_out),
            num_layers=cfg.gnn.layers_mp,
            dropout=cfg.gnn.dropout,
            input_dropout=cfg.backbone.input_dropout,
            act=register.act_dict[cfg.gnn.act],
            norm=LayerNorm if cfg.backbone.layer_norm else norm if cfg.gnn.batchnorm else None,
            l2_norm=cfg.gnn.l2norm,
        )
        self.dim_out = dim_out
        self.graph_key = (cfg.model.type, *arguments.values())
        self.backbone = model(layers, **arguments)
        if isinstance(self.backbone, models.GCNII):
            self.backbone.convs.weight_decay = cfg.gcnii.weight_decay
        self.ledf = BatchLEDF(layers.out_channels) if cfg.gnn.head == "ledf" else None
        if hasattr(self.backbone, "plain_only"):
            self.plain_only = self.backbone.plain_only

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | None]:
        prepare = partial(
            self.backbone.prepare, batch.x, batch.edge_index, context.edge_weight(batch)
        )
        logits = self.backbone(
            batch.x, context.cached(batch, (*self.graph_key, batch.x.dtype), prepare)
        )
        if self.ledf is not None:
            logits = self.ledf(logits, batch)
        return predictions(logits, self.dim_out, batch)


for _name in MODELS:
    claim(register.network_dict, _name, NodeNetwork)
