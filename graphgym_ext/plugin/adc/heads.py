"""Graph heads that own their readout, since a registered pooling function cannot learn."""

from functools import partial
from itertools import pairwise
from typing import NoReturn

from torch import Tensor
from torch.nn import Dropout, Module, Sequential
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.layer import MLP, new_layer_config
from torch_geometric.nn import Linear
from yacs.config import CfgNode

from graphgym_ext.errors import InputError
from graphgym_ext.plugin import context
from graphgym_ext.plugin.adc.readouts import READOUTS
from graphgym_ext.plugin.keys import rule
from graphgym_ext.plugin.registry import claim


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
