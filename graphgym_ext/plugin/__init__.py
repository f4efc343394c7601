"""What the author of a component imports: ``context``, ``keys`` and ``registry``."""

import torch_geometric.graphgym  # noqa: F401  Registers everything before any module here loads.
