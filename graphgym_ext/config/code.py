"""A hash of the user's code that some objects can reach, and of the values that it reads.

It follows live objects, not files, so it describes what would run: in a notebook too, where a class
has no file and an edited file may not have been reloaded. Comments, docstrings and layout do not
count. Installed libraries count by name and version.
"""

import dis
import functools
import importlib.util
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
import xxhash
from torch_geometric.graphgym.config import cfg

from graphgym_ext.plugin.registry import REGISTRIES

# Their versions are recorded with each run, and so need not retire it.
CORE = ("torch", "torch_geometric", "graphgym_ext", "numpy", "scipy")
PLUGIN_PACKAGES: set[str] = set()  # These count as the user's even if they are installed.

_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...), range, torch.dtype)
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}
_ANY_MODULE = {"import_module", "__import__", "spec_from_file_location", "run_path"}
# PyG writes these into a MessagePassing class when it first makes an instance.
_GENERATED = ("propagate", "collect", "edge_updater", "edge_collect")


def is_users(module: str | None, file: str | None = None) -> bool:
    """Tells whether code may be edited: it is a plugin's, or else it is not installed."""
    top = str(module).partition(".")[0]
    if top in PLUGIN_PACKAGES:
        return True
    file = file or getattr(sys.modules.get(str(module)), "__file__", None)
    if not file:  # Built into Python, a namespace package, or typed in.
        return top not in (*sys.stdlib_module_names, *CORE)
    installed = "site-packages" in file or "dist-packages" in file or file.startswith(_STANDARD)
    return not (installed or top in CORE)


class Reach:
    """What some objects can reach.

    Attributes:
        words: The names and short strings met on the way, which may name keys or components.
        sources: The user's files that were met, by their path from the import root.
        dynamic: Whether the code imports something that only running it can find.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.words: set[str] = set()
        self.sources: dict[str, bytes] = {}
        self.dynamic = False
        self._files: set[tuple[str | None, str]] = set()
        self._hash = xxhash.xxh3_128()
        self._seen: dict[int, tuple[int, Any]] = {}
        stack = [tuple(roots)]
        while stack:
            stack += reversed(self._visit(stack.pop()))
        self.digest = self._hash.hexdigest()

    def follows(self, module: str | None, file: str | None = None) -> bool:
        """Tells whether a module's code counts by its content."""
        return is_users(module, file)

    def _visit(self, value: Any) -> list[Any]:
        """Hashes what a value is by itself, and returns its parts."""
        if type(value) in _ATOMS:
            self._hash.update(repr(value).encode(errors="replace") + b"\0")
            if isinstance(value, str) and len(value) < 200:
                self.words.add(value)
            return []
        if type(value) is tuple:
            return [len(value), *value]
        if type(value) in (set, frozenset):
            return ["set", *sorted(value, key=repr)]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return self._parts(value)

    def _parts(self, value: Any) -> list[Any]:
        if value is cfg or value is os.environ or any(value is r for r in REGISTRIES.values()):
            return []
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value, None)
        if isinstance(value, CodeType):
            return self._instructions(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        with suppress(Exception):  # Such as a lock or an open file, which counts by its type.
            if isinstance(value, torch.Tensor):
                flat = value.detach().cpu().to_dense().contiguous().flatten()
                self._hash.update(flat.view(torch.uint8).numpy().data)
                return [value.dtype, tuple(value.shape)]
            if (callable(value) and "__wrapped__" in dir(value)) or type(value) is classmethod:
                return [type(value), value.__wrapped__]
            parts = value.__reduce_ex__(4)  # What a pickle would hold. Nothing is unpickled.
            parts = [parts] if isinstance(parts, str) else parts
            return [tuple(part) if isinstance(part, Iterator) else part for part in parts]
        return [type(value)]

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        held = [_content(cell) for cell in function.__closure__ or ()]
        if not self.follows(scope.get("__name__"), code.co_filename):
            return [_name(function), *filter(callable, held)]  # It may wrap the user's.
        self._keep(scope.get("__name__"), code.co_filename)
        steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
        names = {name for inner in _nested(code) for name in inner.co_names}
        self.dynamic |= not names.isdisjoint(_ANY_MODULE)
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        read = set(scope) if read & _ANY_GLOBAL else read & scope.keys()
        values = [scope[name] for name in sorted(read) if not name.startswith("__")]
        parts = [code, function.__defaults__, function.__kwdefaults__]
        for value in (*held, *values, *self._imports(steps, scope)):
            parts += self._module(value, names) if isinstance(value, ModuleType) else [value]
        return parts

    def _instructions(self, code: CodeType) -> list[Any]:
        steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
        offsets = [step.offset for step in steps]
        parts: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
        for step in steps:
            value = step.argval
            if step.opcode in dis.hasjrel:
                value = sum(offset < value for offset in offsets)
            elif step.opcode in dis.hasconst:
                value = code.co_consts[step.arg or 0]
            elif type(value) not in _ATOMS:
                value = step.arg
            parts += [step.opcode, value]
        return parts

    def _imports(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[Any]:
        """Yields the user's modules that a function imports when it runs."""
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            try:
                top = step.argval.partition(".")[0]
                if level.argval or self.follows(top, _origin(top)):
                    yield __import__(step.argval, scope, None, members.argval or (), level.argval)
            except Exception:
                self.dynamic = True

    def _class(self, cls: type) -> list[Any]:
        # A class made under `exec` claims to be one of Python's own.
        pretender = cls.__module__ == "builtins" and any(
            isinstance(member, FunctionType) for member in vars(cls).values()
        )
        if not (self.follows(cls.__module__) or pretender):
            return [_name(cls)]
        self._keep(cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None))
        members = [(name, member) for name, member in vars(cls).items() if _written(name, member)]
        return [cls.__name__, cls.__bases__, *sorted(members, key=lambda member: member[0])]

    def _module(self, module: ModuleType, names: set[str] | None, depth: int = 0) -> list[Any]:
        """Returns the members that code with these names can read. ``None`` reads all."""
        if not self.follows(module.__name__, getattr(module, "__file__", None)):
            return [module.__name__, _version(module.__name__)]
        self._keep(module.__name__, getattr(module, "__file__", None))
        every = names is None or not names.isdisjoint(_ANY_ATTRIBUTE)
        parts: list[Any] = []
        for name, member in sorted(vars(module).items()):
            if not name.startswith("__") and (every or name in (names or ())):
                inner = isinstance(member, ModuleType) and not every and depth < 8
                parts += [name, *(self._module(member, names, depth + 1) if inner else [member])]
        return parts

    def _keep(self, module: str | None, file: str | None) -> None:
        if file and (module, file) not in self._files:
            self._files.add((module, file))
            self.sources |= source_files(module, file)


def source_files(module: str | None, file: str) -> dict[str, bytes]:
    """Places a file, and the ``__init__.py`` files above it, as an import would look for them."""
    path = Path(file).absolute()
    if not path.is_file():  # A notebook's cell, if anything.
        cell = "".join(linecache.getlines(file)).encode()
        return {f"cell_{xxhash.xxh32_hexdigest(cell)}.py": cell} if cell else {}
    if path.suffix != ".py" or str(module).endswith(_GENERATED):
        return {}
    depth = str(module).count(".") + (path.name == "__init__.py")
    root = path.parents[min(depth, len(path.parents) - 1)]
    files = [path, *(up / "__init__.py" for up in path.parents[:depth])]
    return {f.relative_to(root).as_posix(): f.read_bytes() for f in files if f.is_file()}


@contextmanager
def watch_imports() -> Iterator[dict[str, bytes]]:
    """Collects the user's files that any function is called from, or that are imported, inside."""
    sources: dict[str, bytes] = {}
    files: dict[str, str | None] = {}

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            files[frame.f_code.co_filename] = frame.f_globals.get("__name__")

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield sources
    finally:
        sys.setprofile(before)
    for file, module in files.items():
        if is_users(module, file) and Path(file).is_file():
            sources |= source_files(module, file)


def users_modules() -> dict[str, ModuleType]:
    """Returns the user's modules that this process has imported from files."""
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if isinstance(module, ModuleType) and vars(module).get("__file__") and is_users(name)
    }


def patches() -> list[Any]:
    """Returns the user's functions and classes that have been put into torch's or PyG's own."""
    found = []
    for name, module in sorted(sys.modules.copy().items()):
        if name.startswith(("torch_geometric", "torch.nn", "torch.optim", "graphgym_ext")):
            for value in list(getattr(module, "__dict__", {}).values()):
                own = type(value) in (type, type(Iterable)) and value.__module__ == name
                members = vars(value).items() if own else [("", value)]
                found += [m for key, m in members if _is_users_own(m) and _written(key, m)]
    return found


def _is_users_own(value: Any) -> bool:
    if type(value) is FunctionType:
        file, home = value.__code__.co_filename, value.__globals__.get("__name__", "namedtuple_")
        if file == "<string>":  # Typed in, or generated for a dataclass or a named tuple.
            return not home.startswith("namedtuple_") and is_users(home)
        return is_users(home, file)
    return type(value) is type and is_users(value.__module__)


def _written(name: str, member: Any) -> bool:
    """Tells a class's own members from those that Python and PyG add."""
    if name.startswith(("_abc_", "_orig_", "_jinja_")):
        return False
    if name in _GENERATED and isinstance(member, FunctionType):
        return "." in member.__qualname__ or not member.__module__.endswith(_GENERATED)
    return not name.startswith("__") or callable(member) or isinstance(member, classmethod)


def _origin(module: str) -> str | None:
    spec = importlib.util.find_spec(module)
    if spec is None:
        raise ModuleNotFoundError(module)
    return spec.origin if spec.has_location else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _content(cell: Any) -> Any:
    with suppress(ValueError):  # An empty cell.
        return cell.cell_contents


def _name(value: Any) -> str:
    # Not its module, which a library is free to rearrange.
    top = str(value.__module__).partition(".")[0]
    return f"{top} {_version(top)} {value.__qualname__}"


def _version(module: str) -> str:
    top = module.partition(".")[0]
    stable = top in CORE or top in sys.stdlib_module_names
    return "" if stable else str(getattr(sys.modules.get(top), "__version__", ""))
