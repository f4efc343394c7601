"""What becomes of each torch call that a module makes on a fast path."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.train.foreign.constants import Constants
from graphgym_ext.train.foreign.messages import Messages
from graphgym_ext.train.foreign.symbols import Constant, Node, Symbol, mapped, values
from graphgym_ext.train.spec import UnsafeError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


METADATA = _names(
    "shape size dim ndim dtype device is_cuda numel __len__ is_floating_point layout is_sparse"
)
# A capture sees operators. These read or replace a tensor's memory without one.
_UNSEEN = _names("tolist numpy __array__ data_ptr untyped_storage __dlpack__ grad __set__")
_HAVE_TWINS = _names(
    "add_ sub_ mul_ div_ pow_ clamp_ masked_fill_ scatter_ scatter_add_ scatter_reduce_ index_add_"
)
_OTHER_EDITS = _names(
    "__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__ "
    "__iand__ __ior__ __ixor__ __ilshift__ __irshift__"
)
_FACTORIES = {
    **{f"new_{name}": getattr(torch, name) for name in ("zeros", "ones", "full", "empty")},
    **{f"{name}_like": getattr(torch, name) for name in ("zeros", "ones", "full", "empty")},
    "new_tensor": torch.tensor,
}
_RULES: dict[str, tuple[Any, tuple[int, ...]]] = {
    "index_select": (Messages.gather, (3,)),
    "__getitem__": (lambda self, x, index: self.gather(x, 0, index), (2,)),
    "linear": (Messages.linear, (2, 3)),
    **dict.fromkeys(("matmul", "mm", "__matmul__"), (Messages.matmul, (2,))),
    **dict.fromkeys(("mul", "__mul__", "__rmul__"), (Messages.multiply, (2,))),
    **dict.fromkeys(("div", "__truediv__"), (Messages.divide, (2,))),
    **dict.fromkeys(("add", "__add__"), (Messages.add, (2,))),
    **dict.fromkeys(("sub", "__sub__"), (Messages.subtract, (2,))),
    **dict.fromkeys(("scatter_add", "index_add"), (Messages.scatter, (4,))),
}


def name_of(func: Any) -> str:
    name = getattr(func, "__name__", "")
    return func.__self__.__name__ if name == "__get__" else name


def _like(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Symbol):
        return tensor
    return node.like if (node := tensor.present()).pending else node.value


class Translation:
    """One forward pass. Without ``sparse``, messages are left as the module sends them."""

    def __init__(self, constants: Constants, lasting: bool, sparse: bool) -> None:
        self.constants, self.lasting = constants, lasting
        self.messages = Messages(constants) if sparse else None

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in METADATA:
            return func(*mapped(_like, args), **kwargs)
        if name in _UNSEEN and not (
            name == "tolist" and self.lasting and self.constants.find(args[0])
        ):
            raise UnsafeError(f"it reads or replaces a tensor's values in Python ({name})")
        if name in _FACTORIES and (made := self._make(name, args, kwargs)) is not None:
            return made
        if name == "expand_as":
            func, name, args = Tensor.expand, "expand", (args[0], _like(args[1]).shape)
        if name in ("__getitem__", "__setitem__"):
            index = self.constants.unmasked(args[1])
            if index is not args[1] and name == "__getitem__":
                return self._masked(args[0], index)
            args = args[0], index, *args[2:]
        edits = name.endswith("_") and not name.endswith("__")
        if edits or name in _OTHER_EDITS or kwargs.get("inplace"):
            return self._edit(func, name, args, kwargs)
        return self._compute(func, name, args, kwargs)

    def _compute(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("out") is None:
            result = self.constants.call(func, name, args, kwargs)
            if result is not NotImplemented:
                return result
        if self.messages and name in _RULES and not kwargs:
            rule, counts = _RULES[name]
            applies = len(args) in counts and not torch.is_autocast_enabled(self._device(args))
            if applies and (node := rule(self.messages, *args)):
                return Symbol.of(node) if node.pending else node.value
        return func(*values(args), **values(kwargs))

    def _device(self, args: tuple[Any, ...]) -> str:
        return next(_like(arg).device.type for arg in args if isinstance(arg, Tensor))

    def _make(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A tensor that takes only its type from another is a constant."""
        if not args or not kwargs.keys() <= {"dtype", "device", "fill_value"}:
            return None
        like, rest, factory = _like(args[0]), args[1:], _FACTORIES[name]
        rest = (like.shape, *rest) if name.endswith("like") else rest
        given = {key: value for key, value in kwargs.items() if value is not None}
        options: dict[str, Any] = {"dtype": like.dtype, "device": like.device} | given
        if factory is torch.zeros:
            shape = rest[0] if len(rest) == 1 and not isinstance(rest[0], int | Tensor) else rest
            if all(isinstance(size, int) for size in shape):
                return Symbol.of(self.constants.zeros(shape, **options))
        made = self.constants.call(factory, factory.__name__, rest, options)
        return None if made is NotImplemented else made

    def _masked(self, x: Tensor, index: Any) -> Tensor:
        """Takes the rows of a mask whose values are known. A mask makes a copy."""
        parts = index if isinstance(index, tuple) else (index,)
        whole = all(isinstance(part, slice) and part == slice(None) for part in parts)
        if whole and (constant := self.constants.find(x)):
            return Symbol.of(constant)
        rows = self._compute(Tensor.__getitem__, "__getitem__", (x, index), {})
        return self._compute(Tensor.clone, "clone", (rows,), {})

    def _edit(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Constants and deferred values are shared, so a change in place makes a new one."""
        target, rest = args[0], args[1:]
        node = target.present() if isinstance(target, Symbol) else self.constants.find(target)
        if not (node and (isinstance(node, Constant) or node.pending)):
            result = func(*values(args), **values(kwargs))
            return target if isinstance(result, Tensor) and isinstance(target, Symbol) else result
        if not isinstance(target, Symbol):
            raise UnsafeError("it changes the graph, or a tensor that it keeps, in place")
        if name in _HAVE_TWINS:
            new = self._compute(getattr(Tensor, name[:-1]), name[:-1], args, kwargs)
            if _like(new).dtype != node.like.dtype:
                new = self._compute(Tensor.to, "to", (new, node.like.dtype), {})
        elif name == "requires_grad_":
            new = node.value.clone().requires_grad_(*rest, **kwargs)
        else:
            new = self._compute(_EditedCopy(func), name, args, kwargs)
        target.become(new.present() if isinstance(new, Symbol) else Node(new))
        return None if name == "__setitem__" else target


@dataclass(frozen=True)
class _EditedCopy:
    func: Any

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x = x.clone(memory_format=torch.contiguous_format)
        self.func(x, *args, **kwargs)
        return x
