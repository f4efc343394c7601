"""Building a config's model, and telling how far the fast paths can trust it."""

from typing import Any

from torch.nn import Module
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models import layer

from graphgym_ext.compat.fast_layers import speed_up
from graphgym_ext.compat.mends import mend
from graphgym_ext.components.plain import Wrapper
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError
from graphgym_ext.ops import private
from graphgym_ext.plugin.context import NO_EDGE_FEATURES
from graphgym_ext.plugin.registry import WRAPPERS
from graphgym_ext.train.dropout import seed_dropout
from graphgym_ext.train.loop import seed_generators

_KNOWN_PACKAGES = ("torch", "torch_geometric", "graphgym_ext")


def build_model(corpus: Corpus, seed: int, dim_in: int | None = None) -> Module:
    """Returns the live config's model. Its weights and dropout depend on ``seed`` alone."""
    share, x = cfg.share, corpus.data.x
    share.dim_in, share.dim_out, share.num_splits = dim_in or corpus.dim_in, corpus.dim_out, 3
    if cfg.dataset.node_encoder and not x.is_floating_point():
        share.num_node_types = int(x[:, 0].max()) + 1
    constant_edges = cfg.dataset.edge_encoder and cfg.dataset.edge_encoder_name == "DummyEdge"
    if constant_edges:
        cfg.dataset.edge_dim = cfg.gnn.dim_inner
    elif corpus.data.edge_attr is not None:
        share.num_edge_features = corpus.data.num_edge_features
        if cfg.dataset.edge_encoder_name == "TypeDictEdge" and corpus.data.edge_attr.numel():
            share.num_edge_types = int(corpus.data.edge_attr[:, 0].max()) + 1
        # Layers get the encoded width, unless the encoder itself may read edge_dim as the raw one.
        encoded = cfg.dataset.edge_encoder and (
            cfg.dataset.edge_encoder_name == "LinearEdge"
            or not corpus.data.edge_attr.is_floating_point()
        )
        cfg.dataset.edge_dim = cfg.gnn.dim_inner if encoded else share.num_edge_features
    seed_generators(seed, 0)
    model = register.network_dict[cfg.model.type](dim_in=share.dim_in, dim_out=share.dim_out)
    has_edges = constant_edges or corpus.data.edge_attr is not None
    if not has_edges and _reads_edges(model) and not foreign_parts(model):
        raise InputError(NO_EDGE_FEATURES)  # Someone else's encoder might have made them.
    mend(model)
    speed_up(model)
    for wrap in WRAPPERS:
        model = wrap(model)
    seed_dropout(model, seed)
    return model


def _reads_edges(model: Module) -> bool:
    stock = (layer.GeneralEdgeConv, layer.GeneralSampleEdgeConv)
    return any(isinstance(m, stock) or getattr(m, "reads_edges", False) for m in model.modules())


def is_known(component: Any) -> bool:
    """Tells whether a class or function comes from torch, PyG or this package."""
    return str(getattr(component, "__module__", "")).partition(".")[0] in _KNOWN_PACKAGES


def _foreign_code(module: Module) -> list[Any]:
    """Even PyG's own layers, which a ``Wrapper`` may hold, were not written for the fast paths."""
    parts = (type(module), getattr(module, "pooling_fun", Module), *private.hooks(module))
    wrapped = [module.wraps] if isinstance(module, Wrapper) else []
    return wrapped + [part for part in parts if not is_known(part)]


def foreign_parts(model: Module) -> list[Any]:
    """Returns the model's classes, pooling functions and hooks that come from elsewhere."""
    return [part for module in model.modules() for part in _foreign_code(module)]


def foreign_modules(model: Module) -> set[Module]:
    """Returns the modules whose own call runs such code."""
    return set(filter(_foreign_code, model.modules()))


def plain_only(model: Module) -> str | None:
    """Returns the reason that a part of the model gives for training eagerly, if any does."""
    return next(filter(None, (getattr(part, "plain_only", None) for part in model.modules())), None)
