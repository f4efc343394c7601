"""Sharing GraphGym's one namespace with other plugins."""

from collections.abc import Callable
from typing import Any

from torch.nn import Module
from torch_geometric.graphgym import register

from graphgym_ext.data.preprocess import Step

# Applied in order to each network that our commands build.
WRAPPERS: list[Callable[[Module], Module]] = []
# Each gives the preprocessing that its component needs under a config, if any.
TRANSFORMS: list[Callable[[dict[str, Any]], Step | None]] = []

_claimed: set[tuple[int, str]] = set()
_register_base = register.register_base


def claim(registry: dict[str, Any], name: str, component: Any) -> None:
    """Registers a component if its name is free, and gives way to whoever registers it later."""
    if name not in registry:
        registry[name] = component
        _claimed.add((id(registry), name))


def _register_over_claims(mapping: dict[str, Any], key: str, module: Any = None) -> Any:
    # GraphGym raises on a repeated name, which would make importing GraphGPS after us fail.
    if module is not None and (id(mapping), key) in _claimed:
        _claimed.remove((id(mapping), key))
        del mapping[key]
    return _register_base(mapping, key, module)


register.register_base = _register_over_claims
