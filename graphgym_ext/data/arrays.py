"""Graphs in ``.npz`` and ``.pt`` files, read without running any code that they may hold."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage


def allow_graphs() -> AbstractContextManager[None]:
    """Lets ``torch.load`` rebuild PyG graphs and numeric arrays with ``weights_only`` on."""
    numbers = [np.dtype(code).__class__ for code in ("?", "i4", "i8", "f4", "f8")]
    arrays = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], *numbers]
    wanted: list[Any] = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, *arrays]
    # Leaving the context removes its classes, even those that were allowed before.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([item for item in wanted if item not in allowed])


def load_pt(path: Path) -> Any:
    with allow_graphs():
        return torch.load(path, map_location="cpu", weights_only=True)
