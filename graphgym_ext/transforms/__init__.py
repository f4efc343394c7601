"""PyG transforms. Each takes one graph or a batch of graphs."""

from graphgym_ext.transforms.borf import BORF
from graphgym_ext.transforms.comfy import ComFy
from graphgym_ext.transforms.dtps import DTPS
from graphgym_ext.transforms.rwse import RWSE

__all__ = ["BORF", "DTPS", "RWSE", "ComFy"]
