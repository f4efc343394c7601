"""Importing this package registers its components with GraphGym, in either import order.

Nothing heavy is imported here, so that ``--help``, ``results`` and ``nn`` stay light.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

__version__ = "0.1.0"

_GRAPHGYM = "torch_geometric.graphgym"
_REGISTRATION = "graphgym_ext.registration"


class _RegisterAfterGraphGym:
    """An import hook that loads the plugin as soon as GraphGym has been imported."""

    searching = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _GRAPHGYM or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_register(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            importlib.import_module(_REGISTRATION)

        spec.loader.exec_module = execute_then_register  # type: ignore[method-assign]
        return spec


if _GRAPHGYM in sys.modules:
    importlib.import_module(_REGISTRATION)
elif not any(type(finder).__module__ == __name__ for finder in sys.meta_path):
    sys.meta_path.insert(0, _RegisterAfterGraphGym())
