"""Loading users' own components, here and in every worker."""

import ast
import atexit
import functools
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

from graphgym_ext.config.code import PLUGIN_PACKAGES, source_files, users_modules
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.registry import users_entries


@dataclass(frozen=True)
class Plugin:
    """A loaded ``--plugin``, with the source of the modules beside it that it imported."""

    name: str
    module: str
    sources: dict[str, bytes]  # By path, from the folder that holds the top module.
    all_sources: dict[str, bytes]  # With those of modules from the user's other folders.
    digest: str  # Of ``sources``, as ids of format 1 hold it.


_LOADED: dict[str, Plugin] = {}
_REGISTERED: set[tuple[str, str]] = set()


def loaded() -> list[Plugin]:
    """Returns the plugins of this process, in the order in which they were loaded."""
    return list(_LOADED.values())


def sources() -> dict[str, bytes]:
    """Returns the plugins' files, and those of the user's other modules that they imported."""
    return {file: text for plugin in loaded() for file, text in plugin.all_sources.items()}


def registered(entry: tuple[str, str]) -> bool:
    """Tells whether importing a plugin put this name into this registry."""
    return entry in _REGISTERED


def reads(key: str) -> bool:
    """Tells whether the source of a loaded plugin reads a config key."""
    return any(key in _read_keys(code) for plugin in loaded() for code in plugin.sources.values())


def mentions(text: str) -> bool:
    """Tells whether the source of a loaded plugin holds this string."""
    quoted = [f"{mark}{text}{mark}".encode() for mark in "'\""]
    return any(q in code for plugin in loaded() for code in plugin.sources.values() for q in quoted)


@functools.cache
def _read_keys(source: bytes) -> set[str]:
    """Returns the last two names of each lookup, such as ``cfg.train.sampler``."""

    def step(node: ast.AST) -> tuple[ast.AST, str]:
        match node:
            case ast.Attribute(value, name, ast.Load()):
                return value, name
            case ast.Subscript(value, ast.Constant(str(name)), ast.Load()):
                return value, name
            case ast.Call(ast.Attribute(value, "get"), [ast.Constant(str(name)), *_]):
                return value, name
            case ast.Call(ast.Name("getattr"), [value, ast.Constant(str(name)), *_]):
                return value, name
            case ast.Name(name):
                return node, name
        return node, ""

    lookups = map(step, ast.walk(ast.parse(source)))
    return {f"{step(group)[1]}.{leaf}" for group, leaf in lookups}


def load(name: str) -> None:
    """Imports a Python file, a package's folder, a module, or ``folder/module``, once."""
    path = Path(name)
    if path.suffix == ".py" or (path / "__init__.py").is_file():
        if not path.exists():
            raise InputError(f"--plugin {name}: there is no such file.")
        path = path.resolve()
        root, module = path.parent, path.stem
    elif "/" in name and path.parent.is_dir():  # The copy in a results folder, before any other.
        path = path.resolve()
        root, module = path.parent, path.name
        sys.path.insert(0, str(root))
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
    before, entries = set(sys.modules), users_entries()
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
    _REGISTERED.update(users_entries().keys() - entries.keys())
    PLUGIN_PACKAGES.add(module.partition(".")[0])
    new = set(sys.modules) - before
    beside = _sources(home, module.partition(".")[0], new)
    others: dict[str, bytes] = {}
    for other in new & users_modules().keys():
        others |= source_files(other, sys.modules[other].__file__ or "")
    code = [(file, ast.unparse(ast.parse(source))) for file, source in sorted(beside.items())]
    digest = hashlib.sha256(repr(code).encode()).hexdigest()
    _LOADED[module] = Plugin(name, module, beside, others | beside, digest)


def restore(plugins: list[Plugin], sources: dict[str, bytes]) -> None:
    """Imports another process's plugins from their source, since no disk need be shared."""
    root = Path(tempfile.mkdtemp(prefix="graphgym-ext-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    own = {file for plugin in plugins for file in plugin.all_sources}
    for file, source in sources.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(source)
        if file not in own:  # This worker may hold an earlier study's version.
            sys.modules.pop(
                file.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None
            )
    sys.path.insert(0, str(root))
    for plugin in plugins:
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
    for name, module in sys.modules.copy().items():
        package = name.partition(".")[0]
        if package == top or (name in new_modules and not installed and package != "graphgym_ext"):
            file = Path(getattr(module, "__file__", None) or "").resolve()
            if file.suffix == ".py" and (
                file.is_relative_to(home / package) or file.parent == home
            ):
                sources[file.relative_to(home).as_posix()] = file.read_bytes()
    return sources
