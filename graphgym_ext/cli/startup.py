"""Importing torch, GraphGym and users' plugins as cheaply as a command can."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Iterable

# GraphGym imports these if it can. Only its own training loop uses them.
_LIGHTNING = ("lightning", "pytorch_lightning")


def load_graphgym(names: Iterable[str] = ()) -> None:
    """Imports GraphGym with our components, then each ``--plugin``."""
    if "torch" not in sys.modules:
        # Workers are forked: thread pools and CUDA, once started, would be broken in them.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        _import_quickly()
    from graphgym_ext.config import plugins

    for name in names:
        plugins.load(name)


def _import_quickly() -> None:
    hidden = [name for name in _LIGHTNING if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", "To use GraphGym, install")
    warnings.filterwarnings("ignore", "`torch.jit.script` is not supported")  # PyG's own use.
    gc.disable()  # Imports make a million objects and no garbage.
    try:
        importlib.import_module("torch_geometric.graphgym")
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)
        gc.enable()
        for name in hidden:
            del sys.modules[name]
