"""Stand-ins for tensors: ones that depend on the graph alone, and ones not yet computed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.train.spec import UnsafeError

Lookup = Callable[["Node"], Tensor]


def _edits(tensor: Tensor) -> int:
    unknown = isinstance(tensor, SparseFeatures) or private.is_vmapped(tensor)
    return 0 if unknown else private.edits(tensor)


class Node:
    """A value. Whatever depends on it may ``read`` it later, so it must not change meanwhile."""

    pending = False

    def __init__(self, value: Tensor) -> None:
        self.value = self.like = value
        self.edits = _edits(value)

    @property
    def base(self) -> "Node":
        return self

    @property
    def is_intact(self) -> bool:
        return _edits(self.value) == self.edits

    def read(self) -> Tensor:
        if not self.is_intact:
            raise UnsafeError("it changes a tensor in place that it has gathered from or shares")
        return self.value


class Constant(Node):
    """A value that depends on the graph alone.

    Attributes:
        fact: What is known of it without reading it.
        flat: The vector that it repeats along its later axes, if it does.
    """

    fact: str | None = None
    flat: "Constant | None" = None


class Gathered(NamedTuple):
    """``source[rows]`` times each of ``scales``, which are equal along the last axis."""

    source: Node
    rows: Constant
    scales: tuple[Node | float, ...] = ()


class Deferred(Node):
    """Rows that are linear in those of one tensor, its base: gathered, scaled and added up.

    ``build`` computes it, given a way to look up the nodes that lead back to the base. ``like`` has
    its shape and type, and no memory.
    """

    def __init__(
        self,
        like: Tensor,
        parent: Node,
        build: Callable[[Lookup], Tensor],
        gathered: Gathered | None = None,
    ) -> None:
        self.like, self.build, self.gathered = like, build, gathered
        self.pending, self.with_grad, self._base = True, torch.is_grad_enabled(), parent.base

    @property
    def base(self) -> Node:
        return self._base if self.pending else self

    @cached_property
    def value(self) -> Tensor:  # type: ignore[override]
        with torch.set_grad_enabled(self.with_grad):
            value = self.build(lambda node: node.read())
        self.pending, self.edits = False, _edits(value)
        return value

    def over(self, base: Tensor) -> Tensor:
        """Computes it from other rows in place of its base's."""
        found = {self._base: base}

        def lookup(node: Any) -> Tensor:
            if node not in found:
                found[node] = node.build(lookup)
            return found[node]

        return lookup(self)


class Symbol(Tensor):
    """What the module's code holds. A change in place gives it another node.

    ``views`` lists the symbols that would share its memory. They get no node when one is changed.
    """

    node: Node | None
    views: list["Symbol"]

    @staticmethod
    def of(node: Node, views: "list[Symbol] | None" = None) -> "Symbol":
        symbol = private.shell(Symbol, node.like.shape, dtype=node.like.dtype)
        symbol.node, symbol.views = node, [] if views is None else views
        if views is not None or isinstance(node, Constant):
            symbol.views.append(symbol)
        return symbol

    device = property(lambda self: self.present().like.device)  # type: ignore[assignment]
    is_cuda = property(lambda self: self.present().like.is_cuda)  # type: ignore[assignment]

    def become(self, node: Node) -> "Symbol":
        for view in self.views:
            view.node = None
        self.node, self.views = node, [self] if isinstance(node, Constant) else []
        return self

    def present(self) -> Node:
        if self.node is None:
            raise UnsafeError("it changes a tensor in place through a view of it")
        return self.node

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*values(args), **values(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise UnsafeError(f"it calls compiled code ({func})")


def mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Applies a function to the tensors in tuples, lists and dicts. Others stay as they are."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple | list | dict):
        items = list(value.values() if isinstance(value, dict) else value)
        new = [mapped(function, item) for item in items]
        if any(ours is not theirs for ours, theirs in zip(new, items, strict=True)):
            if isinstance(value, dict):
                return dict(zip(value, new, strict=True))
            return getattr(value, "_make", type(value))(new)
    return value


def values(value: Any) -> Any:
    return mapped(lambda t: t.present().value if isinstance(t, Symbol) else t, value)
