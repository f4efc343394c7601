"""Computing once whatever depends on the graph alone: for good, if the graph is always the same."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.train.foreign.symbols import Constant, Symbol, mapped

_ATOMS = (bool, int, float, str, type(None), type(...), torch.dtype, torch.device, torch.Size)
_FACTORIES = {"arange", "zeros", "ones", "full", "empty", "eye", "linspace", "tensor", "as_tensor"}
_RESHAPES = {"view", "reshape", "unsqueeze", "expand", "broadcast_to", "__getitem__"}
_SHARING = {"detach", "data"}

# What a call on constants with these facts gives. A mini-batch's edges may have no self-loops.
ZEROS, GRAPH_IDS, LOOPLESS = "zeros", "graph ids", "edges with no loops"
_ALL, _NONE, _LAST_GRAPH, _ENDS = "all edges", "no edges", "last graph", ("sources", "targets")
_FACTS: dict[tuple[Any, ...], str] = {
    **{("__getitem__", LOOPLESS, end): fact for end, fact in enumerate(_ENDS)},
    **{(name, *ends): _ALL for name in ("ne", "__ne__") for ends in (_ENDS, _ENDS[::-1])},
    **{(name, *ends): _NONE for name in ("eq", "__eq__") for ends in (_ENDS, _ENDS[::-1])},
    ("__invert__", _ALL): _NONE,
    ("__invert__", _NONE): _ALL,
    ("max", GRAPH_IDS): _LAST_GRAPH,
}
_MASKS = {_ALL: slice(None), _NONE: slice(0)}


class _VariesError(Exception):
    pass


class Constants:
    """The results of all calls so far whose arguments were constants.

    ``literals`` outlasts it, with the tensors made from Python values, which no capture can make.
    """

    def __init__(self, num_graphs: int, literals: dict[Hashable, Any]) -> None:
        self.num_graphs, self.literals = num_graphs, literals
        self.nodes: dict[int, Constant] = {}  # By the id of their tensor.
        self._results: dict[Hashable, Any] = {}

    def add(self, value: Tensor, fact: str | None = None) -> Constant:
        if id(value) not in self.nodes:
            node = self.nodes[id(value)] = Constant(value)
            node.fact, node.flat = fact, node if value.dim() == 1 else None
        return self.nodes[id(value)]

    def find(self, value: Any) -> Constant | None:
        node = value.present() if isinstance(value, Symbol) else self.nodes.get(id(value))
        return node if isinstance(node, Constant) else None

    def once[T](self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = build()
        return self._results[key]

    def zeros(self, shape: Any, dtype: torch.dtype, device: torch.device) -> Constant:
        """Returns zeros that take no memory."""
        zero = self.once((dtype, device), lambda: torch.zeros((), dtype=dtype, device=device))
        return self.once(
            (dtype, device, *shape, ZEROS), lambda: self.add(zero.expand(shape), ZEROS)
        )

    def unmasked(self, index: Any) -> Any:
        """Turns the masks of an index into slices, where their values are known."""
        return mapped(lambda t: _MASKS.get(getattr(self.find(t), "fact", ""), t), index)

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the call's result with symbols for its tensors, or ``NotImplemented``."""
        nodes: list[Constant] = []
        try:
            key = func, self._key(args, nodes), self._key(tuple(kwargs.items()), nodes)
        except _VariesError:
            return NotImplemented
        if kwargs.get("requires_grad") or not (nodes or name in _FACTORIES):
            return NotImplemented
        if name in ("item", "__int__", "__index__") and nodes[0].fact == _LAST_GRAPH:
            return self.num_graphs - 1

        def compute() -> Any:
            given, named = mapped(lambda t: self.find(t).value, (args, kwargs))  # type: ignore[union-attr]
            result = func(*given, **named)
            self._learn(name, args, nodes, result)
            return result

        def symbol(value: Tensor) -> Tensor:
            if nodes and value is nodes[0].value and isinstance(args[0], Tensor):
                return args[0]
            shares = name in _SHARING or private.is_view(value)
            shares = shares and bool(args) and isinstance(args[0], Symbol)
            return Symbol.of(self.add(value), args[0].views if shares else None)

        literal = name in ("tensor", "as_tensor") and not nodes
        if literal and key not in self.literals:
            self.literals[key] = compute()
        result = self.literals[key] if literal else self.once(key, compute)
        return copy.deepcopy(result) if name == "tolist" else mapped(symbol, result)

    def _learn(self, name: str, args: tuple[Any, ...], nodes: list[Constant], result: Any) -> None:
        if name == "unbind" and nodes[0].fact == LOOPLESS and len(result) == len(_ENDS):
            for end, fact in zip(result, _ENDS, strict=True):
                self.add(end, fact)
        if not isinstance(result, Tensor):
            return
        facts = [arg if type(arg) is int else getattr(self.find(arg), "fact", None) for arg in args]
        node = self.add(result, ZEROS if name == "zeros" else _FACTS.get((name, *facts)))
        flat = nodes[0].flat if name in _RESHAPES and len(nodes) == 1 else None
        if flat and result.dim() > 1 and len(result) == len(flat.value) == len(nodes[0].value):
            later = zip(result.shape[1:], result.stride()[1:], strict=True)
            same_rows = name != "__getitem__" or args[1] == (slice(None), None)
            if same_rows and all(size == 1 or not stride for size, stride in later):
                node.flat = flat

    def _key(self, value: Any, nodes: list[Constant]) -> Any:
        if isinstance(value, _ATOMS):
            return type(value), value
        if isinstance(value, tuple | list):
            return type(value), *(self._key(item, nodes) for item in value)
        if isinstance(value, slice):
            return slice, self._key((value.start, value.stop, value.step), [])
        if (node := self.find(value)) is None:
            raise _VariesError
        nodes.append(node)
        return node

    @property
    def are_intact(self) -> bool:
        return all(node.is_intact for node in self.nodes.values())
