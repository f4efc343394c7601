"""ADC-GNN's rivals that are whole networks, as values of ``model.type``."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.gnn import FeatureEncoder
from torch_geometric.transforms import BaseTransform
from yacs.config import CfgNode

from graphgym_ext import transforms
from graphgym_ext.components.node_models import refuse_unread
from graphgym_ext.config.tree import Config
from graphgym_ext.data.preprocess import Step
from graphgym_ext.errors import InputError
from graphgym_ext.nn.blocks import level_sizes
from graphgym_ext.nn.rivals import diffpool, enahpool, gknn, gmt, patches, selecting, sep, union_snn
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import TRANSFORMS, claim

declare(
    Key("mid.scores", 1, "GSAPool-MID's channels of score.", low=1, high=64, search=(1, 5, 9)),
    Key("mid.drop", 0.1, "Share of ranks that it zeroes.", low=0, high=1, search=(0.0, 0.1, 0.2)),
    Key("patches.count", 16, "Patches of each graph.", low=2, high=1024, search=(8, 16, 32)),
    Key("patches.binary", False, "Cluster-GT weighs all overlaps alike.", search=(False, True)),
    Key("mixer.layers", 2, "Graph-MLP-Mixer's mixer layers.", low=0, high=100, search="int(1,4)"),
    Key("mixer.dropout", 0.0, "Dropout in those.", low=0, high=1, search="uniform(0,0.5)"),
    Key("mixer.steps", 8, "Length of the random-walk encoding of its patches.", low=0, high=256),
    Key("mixer.draws", 8, "Partitions of each graph that training draws from.", low=1, high=100),
    Key("gknn.masks", 16, "GKNN's learned graphs in each layer.", low=1, search=(8, 16, 32)),
    Key("gknn.nodes", 6, "Nodes of each.", low=5, high=9, search=(6, 7, 8)),
    Key("gknn.hops", 3, "Radius of each node's subgraph.", low=1, high=10, search=(2, 3)),
    Key(
        "gknn.weight", 1000.0, "Weight of its entropy loss.", low=0, search="loguniform(0.01,1000)"
    ),
)

# Keys of GraphGym's own network, at the values that ask nothing of these models.
_UNREAD = {
    "gnn.layer_type": "generalconv",
    "gnn.stage_type": "stack",
    "gnn.layers_pre_mp": 0,
    "gnn.layers_post_mp": 1,
    "gnn.act": "relu",
    "gnn.agg": "add",
    "model.graph_pooling": "add",
}


def _sizes() -> list[int]:
    return level_sizes(cfg.pool.clusters, cfg.pool.ratio, cfg.pool.levels)


def _selecting(pool: Callable[..., Any], widths: tuple[int, int, int]) -> Module:
    pool = partial(pool, ratio=cfg.pool.ratio)
    return selecting.SelectingNetwork(*widths, pool, cfg.pool.levels, cfg.gnn.dropout)


def _mixer(widths: tuple[int, int, int]) -> Module:
    sizes = cfg.gnn.layers_mp, cfg.mixer.layers, cfg.patches.count, cfg.rwse.steps, cfg.mixer.steps
    return patches.GraphMLPMixer(*widths, *sizes, cfg.gnn.dropout, cfg.mixer.dropout)


# Each takes the input, inner and output widths.
MODELS: dict[str, Callable[[tuple[int, int, int]], Module]] = {
    "asap": partial(_selecting, selecting.ASAPool),
    "gsapool_mid": lambda w: _selecting(partial(selecting.MIDPool, **cfg.mid), w),
    "sep_g": lambda w: sep.SEPG(*w, cfg.gnn.dropout),
    "diffpool": lambda w: diffpool.DiffPool(*w, _sizes(), cfg.gnn.layers_mp, cfg.gnn.dropout),
    "enahpool": lambda w: enahpool.ENAHPool(*w, _sizes(), cfg.gnn.layers_mp, cfg.gnn.dropout),
    "gmt": lambda w: gmt.GMT(
        *w, cfg.gnn.layers_mp, cfg.pool.clusters, cfg.gnn.att_heads, cfg.gnn.dropout
    ),
    "cluster_gt": lambda w: patches.ClusterGT(
        *w, cfg.patches.count, cfg.rwse.steps, cfg.gnn.dropout, cfg.patches.binary
    ),
    "mlp_mixer": _mixer,
    "gknn": lambda w: gknn.GKNN(
        *w[1:], cfg.gnn.layers_mp, cfg.gknn.masks, cfg.gknn.nodes, cfg.gnn.dropout
    ),
    "unionsnn": lambda w: union_snn.UnionSNN(*w, cfg.gnn.layers_mp, cfg.gnn.dropout),
}
_PREPARED: dict[str, Callable[[Config], BaseTransform]] = {
    "sep_g": lambda config: transforms.CodingTree(),
    "cluster_gt": lambda config: transforms.Partition(config["patches"]["count"]),
    "mlp_mixer": lambda c: transforms.Partition(c["patches"]["count"], c["mixer"]["draws"]),
    "gknn": lambda config: transforms.Graphlets(config["gknn"]["hops"]),
    "unionsnn": lambda config: transforms.UnionCoefficients(),
}


class GraphNetwork(Module):
    """GraphGym's encoders, and the network that ``model.type`` names."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        _refuse_what_the_model_would_ignore(cfg)  # A stock script runs no rules.
        name, step = cfg.model.type, _preparation(cfg)
        self.encoder = FeatureEncoder(dim_in)
        self.body = MODELS[name]((self.encoder.dim_in, cfg.gnn.dim_inner, dim_out))
        self.reads_edges, self.prepared = cfg.dataset.edge_encoder, step and step.attribute
        self.walks = cfg.rwse.steps if name in ("cluster_gt", "mlp_mixer") else None
        self.weight = cfg.gknn.weight if name == "gknn" else 1.0

    def forward(self, batch: Data) -> tuple[Tensor, Tensor]:
        batch = self.encoder(batch)
        more = [batch[self.prepared]] if self.prepared else []
        if self.walks is not None:
            more.append(batch.pestat_RWSE if self.walks else batch.x.new_zeros(len(batch.x), 0))
        out = self.body(context.graphs(batch, self.reads_edges), *more)
        if isinstance(out, tuple):
            out = (
                context.with_loss(batch, out[0], self.weight * out[1]) if self.training else out[0]
            )
        return out, batch.y


def _is_ours(config: Config) -> bool:
    return register.network_dict.get(config["model"]["type"]) is GraphNetwork


def _preparation(config: Config) -> Step | None:
    if not (_is_ours(config) and (make := _PREPARED.get(config["model"]["type"]))):
        return None
    return Step(transform := make(config), transform.attribute)


@rule
def _refuse_what_the_model_would_ignore(config: CfgNode) -> None:
    if not _is_ours(config):
        return
    name = config.model.type
    if config.dataset.task != "graph" or config.gnn.head not in ("default", "graph"):
        raise InputError(f"model.type: {name} needs dataset.task: graph, and has its own head.")
    if config.gnn.layers_mp < 1:
        raise InputError(f"model.type: {name} needs gnn.layers_mp of at least 1.")
    unread = _UNREAD | ({} if name == "mlp_mixer" else {"dataset.edge_encoder": False})
    refuse_unread(config, unread | ({"dataset.node_encoder": False} if name == "gknn" else {}))


TRANSFORMS.append(_preparation)
for _name in MODELS:
    claim(register.network_dict, _name, GraphNetwork)
