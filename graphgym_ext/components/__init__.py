"""What we register with GraphGym, one family a file. ``registration`` lists them."""

import torch_geometric.graphgym  # noqa: F401  Registers everything before any module here loads.
