"""Layers and models written for plain PyG, as ``forward(x, edge_index, ...)``, under GraphGym."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.gnn import FeatureEncoder
from torch_geometric.graphgym.models.layer import LayerConfig

from graphgym_ext.components.ledf import BatchLEDF, logit_width, predictions
from graphgym_ext.components.readouts import FixedReadout
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import context

# The arguments of a constructor that are filled in, under the names that they commonly have.
_NAMES = {
    "in": "in_channels in_dim in_features in_feats dim_in input_dim num_features num_node_features",
    "out": "out_channels out_dim out_features out_feats dim_out output_dim num_classes",
    "gnn.dim_inner": "hidden_channels hidden hidden_dim hidden_size dim_hidden dim_inner",
    "gnn.layers_mp": "num_layers layers depth",
    "gnn.dropout": "dropout",
    "edges": "edge_dim",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_OPTIONAL_INPUTS = ("edge_index", "edge_attr", "edge_weight", "batch", "ptr", "pos")


def _parameters(function: Callable) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters.items()
    return {name: p for name, p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _is_forward(function: Callable) -> bool:
    return list(_parameters(function))[:1] == ["x"]


def _name(maker: Any) -> str:
    return getattr(getattr(maker, "func", maker), "__name__", "The component")


def _roles(maker: Callable) -> dict[str, str]:
    """Tells what to pass for each argument. Those with other names are told by their places."""
    parameters, fixed = _parameters(maker), getattr(maker, "keywords", {})
    roles = {name: _ROLES[name] for name in parameters if name in _ROLES and name not in fixed}
    unknown = [name for name, p in parameters.items() if p.default is p.empty and name not in roles]
    places = [role for role in ("in", "out") if role not in roles.values()]
    if len(unknown) == 3 and len(places) == 2 and "gnn.dim_inner" not in roles.values():
        places.insert(1, "gnn.dim_inner")
    if len(unknown) > len(places):
        raise InputError(
            f"{_name(maker)} takes {', '.join(parameters)}, which cannot all be told. Name them "
            "in_channels, hidden_channels, out_channels, num_layers or dropout, and fix any other "
            "with functools.partial."
        )
    return roles | dict(zip(unknown, places, strict=False))


def _build(maker: Callable, sizes: dict[str, Any]) -> Module:
    if "num_edge_features" in cfg.share:
        sizes = sizes | {"edges": cfg.dataset.edge_dim}
    roles, parameters = _roles(maker), _parameters(maker)
    for name, role in roles.items():
        if role not in sizes and parameters[name].default is inspect.Parameter.empty:
            raise InputError(f"{_name(maker)} needs {name}, which this design has no value for.")
    module = maker(**{name: sizes[role] for name, role in roles.items() if role in sizes})
    if not isinstance(module, Module):
        raise InputError(f"{_name(maker)} must return a torch.nn.Module.")
    return module


class Wrapper(Module):
    """Builds ``module`` for these sizes, and calls it with what its ``forward`` names.

    A function that is itself a ``forward`` has no weights, so a linear map follows it.
    """

    def __init__(self, maker: Callable, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.maker, self.width = maker, sizes["out"]
        self.function = maker if _is_forward(maker) else None
        self.module = Linear(sizes["in"], self.width) if self.function else _build(maker, sizes)
        self.wraps = getattr(self.function, "func", self.function) or type(self.module)
        inputs = _parameters(self.function or self.module.forward)
        self.needed = {name: p.default is p.empty for name, p in inputs.items()}

    def call(self, batch: Data) -> Tensor:
        (first, *others), name = self.needed, self.wraps.__name__
        given = {}
        for place, key in enumerate(others):
            needed = self.needed[key]
            if key in ("num_graphs", "batch_size"):
                given[key] = context.num_graphs(batch)
            elif key in batch and key != "y" and (needed or key in _OPTIONAL_INPUTS):
                given[key] = batch[key]
            elif needed and place == 0:
                given[key] = batch.edge_index
            elif needed:
                raise InputError(f"{name} reads {key}, which the data does not have.")
        inputs = batch if first in ("data", "batch", "graph") else batch.x
        out = (self.function or self.module)(inputs, **given)
        out = self.module(out) if self.function else out
        if isinstance(out, Tensor) and out.dim() == 1:
            out = out.unsqueeze(1)
        if not isinstance(out, Tensor) or out.shape[1:] != (self.width,):
            found = list(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise InputError(f"{name} must return [rows, {self.width}], not {found}.")
        return out


class PlainLayer(Wrapper):
    def __init__(self, maker: Callable, layer_config: LayerConfig, **_: Any) -> None:
        super().__init__(maker, {"in": layer_config.dim_in, "out": layer_config.dim_out})

    def forward(self, batch: Data) -> Data:
        batch.x = self.call(batch)
        return batch


class PlainNetwork(Wrapper):
    """A whole model. It gives logits, or embeddings to a head that has weights of its own."""

    def __init__(self, maker: Callable, dim_in: int, dim_out: int) -> None:
        encoder, head = FeatureEncoder(dim_in), cfg.gnn.head
        gives_logits = head in ("node", "ledf", "graph")
        # A model that ends in a softmax needs two logits for two classes.
        width = logit_width(dim_out) if gives_logits else cfg.gnn.dim_inner
        sizes = {f"gnn.{key}": cfg.gnn[key] for key in ("dim_inner", "layers_mp", "dropout")}
        super().__init__(maker, sizes | {"in": encoder.dim_in, "out": width})
        self.encoder, self.dim_out = encoder, dim_out
        self.ledf = BatchLEDF(width) if head == "ledf" else None
        self.readout = FixedReadout(cfg.model.graph_pooling) if head == "graph" else None
        self.head = None if gives_logits else register.head_dict[head](width, dim_out)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | None]:
        batch = self.encoder(batch)
        nodes = len(batch.x)
        batch.x = out = self.call(batch)
        if self.head is not None:
            return self.head(batch)
        if self.readout is None:
            return predictions(self.ledf(out, batch) if self.ledf else out, self.dim_out, batch)
        if len(out) == nodes != context.num_graphs(batch):
            out = self.readout(batch)
        return (out if out.size(1) == self.dim_out else out[:, 1:] - out[:, :1]), batch.y


@dataclass(frozen=True)
class Adapter:
    """A registry's entry for a plain layer or model."""

    wrapper: type[Wrapper]
    maker: Callable

    def __call__(self, *args: Any, **kwargs: Any) -> Module:
        return self.wrapper(self.maker, *args, **kwargs)

    @property
    def config_defaults(self) -> dict[str, Any]:
        """The model's own defaults, which hold where a design does not set their keys."""
        parameters = _parameters(self.maker)
        roles = {} if _is_forward(self.maker) else _roles(self.maker)
        own = {key: parameters[name].default for name, key in roles.items() if "." in key}
        kinds = dict.fromkeys(own, int) | {"gnn.dropout": float}
        return {key: kinds[key](v) for key, v in own.items() if type(v) in (int, float)}


def adapt(maker: Any, kind: str) -> Callable:
    """Returns the registry's entry for a class or function, which may be written for GraphGym."""
    if kind == "layer_dict" and "layer_config" not in _parameters(maker):
        return Adapter(PlainLayer, maker)
    if kind == "network_dict" and not (
        list(_parameters(maker))[:2] == ["dim_in", "dim_out"]
        and list(_parameters(getattr(maker, "forward", maker)))[1:] == ["batch"]
    ):
        return Adapter(PlainNetwork, maker)
    return maker
