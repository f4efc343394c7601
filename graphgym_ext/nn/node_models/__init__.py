"""Whole networks for node tasks: LEDF's backbones and its rivals."""

from graphgym_ext.nn.node_models.base import Layers, NodeModel
from graphgym_ext.nn.node_models.classic import APPNP, GCN, GIN, MLP, SAGE
from graphgym_ext.nn.node_models.gat import GAT
from graphgym_ext.nn.node_models.gcnii import GCNII
from graphgym_ext.nn.node_models.h2gcn import H2GCN
from graphgym_ext.nn.node_models.irc import IRC
from graphgym_ext.nn.node_models.jknet import JKNet
from graphgym_ext.nn.node_models.ndls import NDLS

__all__ = [
    "APPNP",
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "H2GCN",
    "IRC",
    "MLP",
    "NDLS",
    "SAGE",
    "JKNet",
    "Layers",
    "NodeModel",
]
