"""Some of a buffer's rows, and the operators that treat each row by itself."""

import math
from dataclasses import dataclass, replace

import numpy as np

from graphgym_ext.train.guard import tags
from graphgym_ext.train.tape.calls import Call, Operand, View

Mask = np.ndarray  # It cuts an axis into as many equal rows as it is long, and marks some.

_ALONG = {"sum", "mean", "amax", "linalg_vector_norm", "_softmax", "_log_softmax", "cat", "stack"}
_ZERO_WITH_FIRST = {"div", "neg", "clone", "_to_copy", "sum", "mean"} | {
    f"{name}_backward" for name in ("threshold", "sigmoid", "tanh", "leaky_relu", "elu", "gelu")
}


@dataclass(frozen=True, eq=False)
class Rows:
    """Each ``span`` numbers of a buffer are ``len(mask)`` rows, of which these are the marked."""

    span: int
    mask: Mask

    @staticmethod
    def along(view: View, dim: int, mask: Mask) -> "Rows | None":
        rows = Rows(view.shape[dim] * view.strides[dim], mask)
        fits = rows.span and view.buffer.numel % rows.span == 0 and not view.buffer.edited
        return rows if fits and rows.axis(view) == dim else None

    def is_like(self, other: "Rows") -> bool:
        return (self.span, len(self.mask)) == (other.span, len(other.mask))

    def axis(self, view: View) -> int | None:
        """Returns the axis of the view that runs over the rows, if all others keep to a row."""
        axes = [(d, n, s) for d, (n, s) in enumerate(zip(view.shape, view.strides, strict=True))]
        inner = [(d, n, s) for d, n, s in axes if n > 1 and s % self.span]
        for dim, size, stride in inner:
            reach = view.offset % self.span + sum((n - 1) * s for d, n, s in inner if d != dim)
            if size * stride == self.span and size % len(self.mask) == 0 and reach < stride:
                return dim
        return None

    def shrink(self, view: View) -> View:
        """Returns the view as it lies in a buffer that holds only the marked rows."""
        dim, count, span = self.axis(view), int(self.mask.sum()), self.span
        short = span // len(self.mask) * count
        shape = (n * count // len(self.mask) if d == dim else n for d, n in enumerate(view.shape))
        return replace(
            view,
            shape=tuple(shape),
            strides=tuple(s if s % span else s // span * short for s in view.strides),
            offset=view.offset // span * short + view.offset % span,
        )


def lanes(call: Call, dim: int) -> dict[int, int] | None:
    """If each slice of the result along ``dim`` needs only that slice of some operands, and all of
    the others, returns the axis of each of the former by its number."""
    out, name, operands = call.only_result, call.name, call.operands
    assert out is not None

    def broadcast(operands: list[Operand]) -> dict[int, int]:
        axes = enumerate(dim - len(out.shape) + len(operand.shape) for operand in operands)
        return {at: axis for at, axis in axes if axis >= 0 and operands[at].shape[axis] > 1}

    if "pointwise" in tags(call.func) or name in ("clone", "_to_copy"):
        return broadcast(operands)
    if name in ("mm", "addmm"):
        return broadcast(operands[:-2]) | {len(operands) - 2 + dim: dim}
    if name == "native_batch_norm":
        return {0: 0} if dim == 0 and not call.args[5] else None
    if name not in _ALONG:
        return None
    rank, axes = len(operands[0].shape), crossed(call)
    if name == "stack":
        return None if dim in axes else dict.fromkeys(range(len(operands)), dim - (dim > axes[0]))
    kept = range(rank) if len(out.shape) == rank else [d for d in range(rank) if d not in axes]
    alike = all(len(operand.shape) == rank for operand in operands)
    return (
        dict.fromkeys(range(len(operands)), kept[dim]) if alike and kept[dim] not in axes else None
    )


def crossed(call: Call) -> list[int]:
    """Returns the axes along which a call reduces, normalises or joins."""
    rank = len(call.operands[0].shape) + (call.name == "stack")
    place = 2 if call.name == "linalg_vector_norm" else 1
    given = (
        call.args[place] if len(call.args) > place else 0 if call.name in ("cat", "stack") else []
    )
    return [d % rank for d in ([given] if isinstance(given, int) else given or range(rank))]


def terms(call: Call) -> list[range]:
    """Returns products of operands, such that the result is zero wherever all of them are."""
    name, count = call.name, len(call.operands)
    if name in ("mul", "mm"):
        return [range(count)]
    if name in _ZERO_WITH_FIRST and call.args[0] is call.operands[0]:
        return [range(1)]
    if name in ("cat", "stack") or (name in ("add", "sub") and count == 2):
        return [range(at, at + 1) for at in range(count)]
    return [range(1), range(1, 3)] if name == "addcmul" else []


def summed(call: Call) -> list[dict[int, int]]:
    """Returns the sums that a call takes over rows of its operands, each as their axes."""
    if call.name == "mm":
        return [{0: 1, 1: 0}]
    several = call.name == "sum" and math.prod(call.operands[0].shape) > 1
    return [{0: axis} for axis in crossed(call)] if several else []
