"""Importing the ogb package."""

import sys
from types import ModuleType

from graphgym_ext.errors import require


def import_ogb(module: str = "ogb", extra: str = "ogb") -> ModuleType:
    """Imports a module of ogb, which would otherwise ask the network for its newest version."""
    if "ogb" in sys.modules or "outdated" in sys.modules:
        return require(module, extra)
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return require(module, extra)
    finally:
        del sys.modules["outdated"]
