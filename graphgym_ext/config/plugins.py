"""Loading users' own components, here and in every worker."""

import ast
import atexit
import hashlib
import importlib
import importlib.util
import shutil
import site
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

from graphgym_ext.errors import InputError


@dataclass(frozen=True)
class Plugin:
    """A loaded ``--plugin``, with the source of the modules beside it that it imported."""

    name: str
    module: str
    sources: dict[str, bytes]  # By path, from the folder that holds the top module.
    digest: str  # Of the code alone: comments and layout do not count.


_LOADED: dict[str, Plugin] = {}


def loaded() -> list[Plugin]:
    """Returns the plugins of this process, in the order in which they were loaded."""
    return list(_LOADED.values())


def reads(key: str) -> bool:
    """Tells whether the source of a loaded plugin names a config key."""
    return any(key.encode() in code for plugin in loaded() for code in plugin.sources.values())


def load(name: str) -> None:
    """Imports a Python file, a package's folder or a module name, once."""
    path = Path(name)
    if path.suffix == ".py" or (path / "__init__.py").is_file():
        if not path.exists():
            raise InputError(f"--plugin {name}: there is no such file.")
        path = path.resolve()
        root, module = path.parent, path.stem
    else:
        root, module = Path.cwd(), name
    if str(root) not in sys.path:
        sys.path.append(str(root))
    importlib.invalidate_caches()
    home = _home(name, module)
    if path.is_absolute() and home != root:
        raise InputError(f"--plugin {name}: another module is called '{module}'. Rename yours.")
    if module in _LOADED:
        return
    before = set(sys.modules)
    try:
        importlib.import_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f for f in frames if Path(f.filename).is_relative_to(home) and f.filename != __file__
        ]
        where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        raise InputError(
            f"--plugin {name} failed{where}: {type(error).__name__}: {error}"
        ) from None
    sources = _sources(home, module.partition(".")[0], set(sys.modules) - before)
    code = [(file, ast.unparse(ast.parse(source))) for file, source in sorted(sources.items())]
    _LOADED[module] = Plugin(name, module, sources, hashlib.sha256(repr(code).encode()).hexdigest())


def restore(plugins: list[Plugin]) -> None:
    """Imports another process's plugins from their source, since no disk need be shared."""
    for plugin in plugins:
        if plugin.module in _LOADED:
            continue
        root = Path(tempfile.mkdtemp(prefix="graphgym-ext-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for file, source in plugin.sources.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_bytes(source)
        sys.path.insert(0, str(root))
        importlib.import_module(plugin.module)
        _LOADED[plugin.module] = plugin


def _home(name: str, module: str) -> Path:
    """Returns the folder on the import path that holds the module."""
    parts = module.split(".")
    spec = importlib.util.find_spec(parts[0]) if all(parts) and "/" not in module else None
    if spec is None:
        raise InputError(
            f"--plugin {name} is neither a module nor a .py file with no other dot in its name."
        )
    return (
        Path(next(iter(spec.submodule_search_locations or [spec.origin or "."]))).resolve().parent
    )


def _sources(home: Path, top: str, new_modules: set[str]) -> dict[str, bytes]:
    installed = home in (Path(folder).resolve() for folder in site.getsitepackages())
    sources = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package == top or (name in new_modules and not installed and package != "graphgym_ext"):
            file = Path(getattr(module, "__file__", None) or "").resolve()
            if file.suffix == ".py" and (
                file.is_relative_to(home / package) or file.parent == home
            ):
                sources[file.relative_to(home).as_posix()] = file.read_bytes()
    return sources
