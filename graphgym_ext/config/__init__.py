"""Configs as plain nested dicts: reading, checking and identifying them."""

import torch_geometric.graphgym  # noqa: F401  Registers everything before any module here loads.
