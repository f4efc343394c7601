"""Torch modules with plain arguments. Nothing here reads GraphGym's config."""

from graphgym_ext.nn.dcc_conv import DCCConv
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.nn.hierarchy import HierarchicalSinkhornPooling
from graphgym_ext.nn.hop_fusion import HopFusion
from graphgym_ext.nn.ledf import LEDF
from graphgym_ext.nn.sinkhorn_pooling import SinkhornPooling
from graphgym_ext.nn.squeeze_excitation import SqueezeExcitation

__all__ = [
    "LEDF",
    "DCCConv",
    "Graphs",
    "HierarchicalSinkhornPooling",
    "HopFusion",
    "SinkhornPooling",
    "SqueezeExcitation",
]
