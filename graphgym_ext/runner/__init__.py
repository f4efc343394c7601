"""From a config to data, model, objective and cohort. Only model code sees the live ``cfg``."""

import torch_geometric.graphgym  # noqa: F401  Registers everything before any module here loads.
