"""PyG transforms. Each takes one graph or a batch of graphs."""

from graphgym_ext.transforms.borf import BORF
from graphgym_ext.transforms.coding_tree import CodingTree
from graphgym_ext.transforms.comfy import ComFy
from graphgym_ext.transforms.dtps import DTPS
from graphgym_ext.transforms.lappe import LapPE
from graphgym_ext.transforms.partition import Partition
from graphgym_ext.transforms.rwse import RWSE
from graphgym_ext.transforms.subgraphs import Graphlets, UnionCoefficients

__all__ = [
    "BORF",
    "DTPS",
    "RWSE",
    "CodingTree",
    "ComFy",
    "Graphlets",
    "LapPE",
    "Partition",
    "UnionCoefficients",
]
