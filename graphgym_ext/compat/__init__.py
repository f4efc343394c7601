"""Corrections to GraphGym's own modules, and what its own scripts expect of a loader."""

import torch_geometric.graphgym  # noqa: F401  Registers everything before any module here loads.
