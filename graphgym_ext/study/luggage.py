"""What a worker that was not forked from this process lacks: the user's code, keys and data."""

import io
import pickle
import sys
import uuid
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle
from torch_geometric.graphgym.config import cfg
from torch_geometric.nn import MessagePassing

from graphgym_ext.config import plugins
from graphgym_ext.config.code import PLUGIN_PACKAGES, Reach, users_modules
from graphgym_ext.config.dataset import IN_MEMORY
from graphgym_ext.errors import InputError
from graphgym_ext.plugin import keys, registry

# Code that has imported one of these must get the worker's, and not a copy.
_SHARED = {"cfg": cfg, **registry.REGISTRIES}
_SHARED_NAMES = {id(value): name for name, value in _SHARED.items()}
_unpacked = ""


@dataclass(frozen=True)
class Luggage:
    """Plugins travel as source. All else travels as it is in memory, not as it is on disk."""

    tag: str
    plugins: list[plugins.Plugin]
    sources: dict[str, bytes]
    objects: bytes
    homes: set[str]  # The modules of MessagePassing classes, which PyG looks up.

    @staticmethod
    def pack(sources: dict[str, bytes]) -> "Luggage":
        entries = {k: v for k, v in registry.users_entries().items() if not plugins.registered(k)}
        own_keys = [key for name, key in keys.KEYS.items() if name not in keys.BUILT_IN]
        skipped = {*PLUGIN_PACKAGES, *cloudpickle.list_registry_pickle_by_value()}
        modules = {m for m in users_modules().values() if m.__name__.split(".")[0] not in skipped}
        content = io.BytesIO()
        pickler = _Pickler(content)
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickler.dump((entries, own_keys, IN_MEMORY))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"Your components cannot be sent to the workers: {error}") from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        sources = sources | Reach(entries.values()).sources
        objects = content.getvalue()
        return Luggage(uuid.uuid4().hex, plugins.loaded(), sources, objects, pickler.homes)

    def unpack(self) -> None:
        global _unpacked
        if _unpacked == self.tag:
            return
        plugins.restore(self.plugins, self.sources)
        for name in self.homes:
            try:
                import_module(name)
            except Exception:  # It has no file, or has already registered its names here.
                sys.modules[name] = ModuleType(name)
        entries, own_keys, data = _Unpickler(io.BytesIO(self.objects)).load()  # Our own pickle.
        for (kind, name), entry in entries.items():
            registry.REGISTRIES[kind][name] = entry
        keys.declare(*own_keys)
        IN_MEMORY.clear()
        IN_MEMORY.update(data)
        _unpacked = self.tag


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.homes: set[str] = set()

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type) and MessagePassing in value.__mro__:
            self.homes.update(cls.__module__ for cls in value.__mro__)
        return _SHARED_NAMES.get(id(value))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _SHARED[name]
