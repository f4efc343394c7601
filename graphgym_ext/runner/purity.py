"""Telling whether other people's modules are plain functions of their weights and their batch."""

import os
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.graphgym.config import cfg
from torch_geometric.inspector import Inspector

from graphgym_ext.config.code import CORE, Reach, is_users
from graphgym_ext.ops import private
from graphgym_ext.results.layout import flatten
from graphgym_ext.train.foreign.interpreter import Interpreter
from graphgym_ext.train.spec import UnsafeError

_OUTSIDE_WORLD = {"time", "datetime", "posix", "_io", "_random", "_socket"}
_PASSED_THROUGH = {*sys.stdlib_module_names, "numpy"}


class State(Reach):
    """A hash of the Python state that a model can reach, apart from weights' and buffers' values.

    With ``of_one_model``, a tensor also counts by its identity, so that the hash tells of any that
    a pass has replaced. Without, it compares different models.
    """

    def __init__(self, model: Module, parts: Iterable[Any], of_one_model: bool) -> None:
        self._packages = {str(part.__module__).partition(".")[0] for part in parts} - set(CORE)
        self._stacked = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
        self._of_one_model = of_one_model
        self.tensors: list[Tensor] = []  # Those that are neither weights nor buffers.
        generators = [random.getstate(), np.random.get_state()] if of_one_model else []
        super().__init__([model, repr([*flatten(cfg)]), pickle.dumps(generators)])

    def follows(self, module: str | None, file: str | None = None) -> bool:
        return str(module).partition(".")[0] in self._packages or is_users(module, file)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, Inspector | Interpreter):
            return []
        if isinstance(value, Module):
            return self._attributes(value)
        if isinstance(value, Tensor) and id(value) in self._stacked:
            return [id(value)] * self._of_one_model
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return [*super()._parts(value), *[id(value), private.edits(value)] * self._of_one_model]
        if isinstance(value, Iterator):
            with suppress(TypeError):
                return [repr(value.__reduce__())]
            raise UnsafeError(f"it holds a {type(value).__name__}, whose state cannot be seen")
        if isinstance(value, FunctionType):
            return [*super()._parts(value), *vars(value).values()]
        return super()._parts(value)

    def _attributes(self, module: Module) -> list[Any]:
        ours = type(module).__module__.startswith("graphgym_ext.")
        parts: list[Any] = [type(module)]
        for name, value in vars(module).items():
            if type(value).__module__ in ("builtins", "collections") and not value:
                continue
            if name == "_modules":
                parts += value.values()
            elif name != "training" and (not ours or callable(value) or "hooks" in name):
                parts += [name, *(value.values() if "hooks" in name else [value])]
        return parts

    def _keep(self, module: str | None, file: str | None) -> None:
        pass


class _NoDraws(private.DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise UnsafeError(f"it draws random numbers other than for dropout ({func})")
        return func(*args, **(kwargs or {}))


@contextmanager
def no_side_effects(model: Module, parts: list[Any]) -> Iterator[None]:
    """Raises ``UnsafeError`` if the passes inside leave a trace, or look beyond their inputs."""
    before, weights = State(model, parts, True), [p.detach().clone() for p in model.parameters()]
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    found: list[str] = []

    def watch(frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and _is_impure(callee) and _is_called_by(frame, before):
            found.append(f"it calls {callee.__qualname__}, which a replay would not")
        elif event == "call" and _runs_apart(frame):
            raise UnsafeError("it uses torch.compile or checkpointing")

    earlier = sys.getprofile()
    with _NoDraws():
        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(earlier)
    if found:
        raise UnsafeError(found[0])
    if State(model, parts, True).digest != before.digest:
        changed = (
            f"{type(module).__name__}.{name}"
            for module, old in attributes
            for name, value in vars(module).items()
            if name != "training" and old.get(name) is not value
        )
        raise UnsafeError(
            f"it keeps Python state ({next(changed, 'a list, a global or the like')})"
        )
    if not all(map(torch.equal, weights, model.parameters())):
        raise UnsafeError("it changes its weights as it runs")


def _is_impure(callee: Any) -> bool:
    owner = getattr(callee, "__self__", None)
    classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    modules = {getattr(callee, "__module__", None), *(cls.__module__ for cls in classes)}
    return callee is print or (callee is not os.getpid and not modules.isdisjoint(_OUTSIDE_WORLD))


def _runs_apart(frame: FrameType) -> bool:
    """Both run the module's Python again, or not at all, where no interpreter is."""
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
    return (module, name) in (("torch.utils.checkpoint", "checkpoint"), private.COMPILED_CALL)


def _is_called_by(frame: FrameType | None, state: State) -> bool:
    """Tells whether the model's own code is behind a call, and not torch's or a kernel's."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    if any(frame.f_code.co_name == "__torch_dispatch__" for frame in frames):
        return False
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    return state.follows(next(m for m in modules if m.partition(".")[0] not in _PASSED_THROUGH))
