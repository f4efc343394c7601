"""Sharing GraphGym's one namespace with other plugins."""

from collections.abc import Callable
from typing import Any

from torch.nn import Module
from torch_geometric.graphgym import register

from graphgym_ext.data.preprocess import Step
from graphgym_ext.plugin.keys import BUILT_IN, KEYS

REGISTRIES = {name: value for name, value in vars(register).items() if name.endswith("_dict")}

# Applied in order to each network that our commands build.
WRAPPERS: list[Callable[[Module], Module]] = []
# Each gives the preprocessing that its component needs under a config, if any.
TRANSFORMS: list[Callable[[dict[str, Any]], Step | None]] = []

_claimed: set[tuple[int, str]] = set()
_built_in: dict[tuple[int, str], Any] = {}
_register_base = register.register_base


def claim(registry: dict[str, Any], name: str, component: Any) -> None:
    """Registers a component if its name is free, and gives way to whoever registers it later."""
    _built_in[id(registry), name] = component
    if name not in registry:
        registry[name] = component
        _claimed.add((id(registry), name))


def seal() -> None:
    """Notes what GraphGym and this package have registered. Whatever comes later is the user's."""
    BUILT_IN.update(KEYS)
    for registry in REGISTRIES.values():
        for name, entry in registry.items():
            home = str(getattr(getattr(entry, "func", entry), "__module__", ""))
            if entry is None or home.startswith(("torch_geometric.", "graphgym_ext.")):
                _built_in.setdefault((id(registry), name), entry)


def users_entries() -> dict[tuple[str, str], Any]:
    """Returns what anybody else has registered, by registry and name."""
    return {
        (kind, name): entry
        for kind, registry in REGISTRIES.items()
        for name, entry in registry.items()
        if _built_in.get((id(registry), name), registry) is not entry
    }


def replaces_built_in(kind: str, name: str) -> bool:
    return (id(REGISTRIES[kind]), name) in _built_in


def _register_over_claims(mapping: dict[str, Any], key: str, module: Any = None) -> Any:
    # GraphGym raises on a repeated name, which would make importing GraphGPS after us fail.
    if module is not None and (id(mapping), key) in _claimed:
        _claimed.remove((id(mapping), key))
        del mapping[key]
    return _register_base(mapping, key, module)


register.register_base = _register_over_claims
