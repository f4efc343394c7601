"""Message passing as sparse products, by algebra on what a module does to its tensors.

A gather, scales and a scatter are one sparse product. A linear map commutes with all three, so it
is taken first where that is less work. Each rule returns ``None`` if it does not apply.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.ops.convolution import plus
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.ops.sparse import SparseMatrix
from graphgym_ext.train.foreign.constants import ZEROS, Constants
from graphgym_ext.train.foreign.symbols import (
    Constant,
    Deferred,
    Gathered,
    Lookup,
    Node,
    Symbol,
    values,
)

_NARROW = 8  # Up to this width, `gather` is faster than `index_select`, most of all backwards.


class Messages:
    """The rules, for one forward pass."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self._nodes: dict[int, Node] = {}

    def node(self, tensor: Tensor) -> Node:
        if isinstance(tensor, Symbol):
            node = tensor.present()
            usable = not isinstance(node, Deferred) or node.with_grad == torch.is_grad_enabled()
            if isinstance(node, Constant) or (node.pending and usable):
                return node
            tensor = node.value
        if constant := self.constants.find(tensor):
            return constant
        if id(tensor) not in self._nodes or not self._nodes[id(tensor)].is_intact:
            self._nodes[id(tensor)] = Node(tensor)
        return self._nodes[id(tensor)]

    def gather(self, x: Tensor, dim: Any, index: Any) -> Node | None:
        rows = self.constants.find(index)
        if not (rows and rows.flat is rows and rows.value.dtype == torch.long):
            return None
        source = self.node(x)
        like = source.like
        if like.dim() not in (2, 3) or dim not in (0, -like.dim()) or not like.is_floating_point():
            return None
        return self._gathered(Gathered(source, rows))

    def multiply(self, left: Any, right: Any) -> Node | None:
        return self._scale(left, right, operator.mul) or self._scale(right, left, operator.mul)

    def divide(self, left: Any, right: Any) -> Node | None:
        return self._scale(left, right, operator.truediv)

    def add(self, left: Any, right: Any) -> Node | None:
        return self._combine(left, right, operator.add)

    def subtract(self, left: Any, right: Any) -> Node | None:
        return self._combine(left, right, operator.sub)

    def scatter(self, out: Tensor, dim: Any, index: Any, x: Tensor) -> Node | None:
        rows, into, sent = self.constants.find(index), self.node(out), self.node(x)
        if not (isinstance(sent, Deferred) and sent.gathered and rows and rows.flat):
            return None
        shape, gathered, targets = sent.like.shape, sent.gathered, rows.flat
        if dim not in (0, -len(shape)) or rows.value.shape not in (shape, shape[:1]):
            return None
        if (into.like.shape[1:], into.like.dtype) != (shape[1:], sent.like.dtype) or not shape[0]:
            return None
        size = len(into.like)

        def build(of: Lookup) -> Tensor:
            source = of(gathered.source)
            source = source.dense() if isinstance(source, SparseFeatures) else source
            matrix = self._matrix(gathered, targets, size, source)
            if matrix.shape[1] == len(source):
                return matrix @ source
            return (matrix @ source.flatten(0, 1)).unflatten(0, (size, -1))

        total = Deferred(self._like(into.like), gathered.source, build)
        return total if getattr(into, "fact", None) == ZEROS else Node(into.value + total.value)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Node | None:
        node = self.node(x)
        if not (isinstance(node, Deferred) and weight.dim() == 2):
            return None
        weight, bias = values((weight, bias))
        if (gathered := node.gathered) and not gathered.scales:
            if len(node.like) <= len(gathered.source.like):
                return None
            source = self._mapped(gathered.source, weight, bias)
            return self._gathered(Gathered(source, gathered.rows))
        return self._mapped(node, weight, bias)

    def matmul(self, x: Any, weight: Any) -> Node | None:
        fits = isinstance(x, Symbol) and x.present().pending and weight.dim() == 2
        return self.linear(x, values(weight).t()) if fits else None

    def _mapped(self, node: Node, weight: Any, bias: Tensor | None) -> Node:
        if isinstance(node, Deferred) and node.pending:
            base = node.base.read()
            if isinstance(base, SparseFeatures) or len(weight) < weight.size(1) or node.gathered:
                return Node(plus(node.over(F.linear(base, weight)), bias))
        return Node(F.linear(node.read(), weight, bias))

    def _gathered(self, gathered: Gathered) -> Deferred:
        source, index, scales = gathered

        def build(of: Lookup) -> Tensor:
            x, rows = of(source), index.value
            if x.dim() == 2 and x.size(1) <= _NARROW:
                x = x.gather(0, rows.unsqueeze(1).expand(-1, x.size(1)))
            else:
                x = x.index_select(0, rows)
            return reduce(operator.mul, map(_read, scales), x)

        return Deferred(self._like(source.like, len(index.value)), source, build, gathered)

    def _scale(self, x: Any, by: Any, function: Callable[[Any, Any], Tensor]) -> Node | None:
        node = self._linear_in_rows(x)
        if node is None or (scale := self._row_scale(by, node.like)) is None:
            return None
        if isinstance(node, Deferred) and node.gathered and function is operator.mul:
            return self._gathered(node.gathered._replace(scales=(*node.gathered.scales, scale)))
        return Deferred(self._like(node.like), node, lambda of: function(of(node), _read(scale)))

    def _row_scale(self, by: Any, like: Tensor) -> Node | float | None:
        """Returns a factor if it is the same along the last axis, and changes no shape or type."""
        if not isinstance(by, Tensor):
            return by if isinstance(by, int | float) else None
        node = self.node(by)
        if isinstance(node, Constant) and node.flat and node.like.shape == like.shape:
            flat, shape = node.flat, (-1, *[1] * (like.dim() - 1))
            node = self.constants.once((flat, shape), lambda: Constant(flat.value.view(shape)))
        sizes = zip(node.like.shape[::-1], (1, *like.shape[-2::-1]), strict=False)
        fits = node.like.dim() <= like.dim() and all(ours in (1, most) for ours, most in sizes)
        return node if fits and node.like.dtype == like.dtype else None

    def _combine(self, left: Any, right: Any, function: Callable[..., Tensor]) -> Node | None:
        if not all(isinstance(x, Tensor) for x in (left, right)):
            return None
        if not (self._linear_in_rows(left) or self._linear_in_rows(right)):
            return None
        a, b = self.node(left), self.node(right)
        if a.base is not b.base or a.like.shape != b.like.shape:
            return None
        return Deferred(self._like(a.like), a, lambda of: function(of(a), of(b)))

    def _linear_in_rows(self, x: Any) -> Node | None:
        """Returns the node of a tensor that may yet be spared."""
        if not isinstance(x, Symbol | SparseFeatures):
            return None
        node = self.node(x)
        return node if node.pending or isinstance(node.like, SparseFeatures) else None

    def _matrix(self, gathered: Gathered, targets: Constant, size: int, x: Tensor) -> SparseMatrix:
        """Where scales differ by head, it has a row and a column for each node and head."""
        _, sources, scales = gathered
        by_head = any(isinstance(s, Node) and s.like.shape[-2:-1].numel() > 1 for s in scales)
        heads = x.size(1) if by_head and x.dim() == 3 else 1

        def pattern() -> SparseMatrix:
            row, col = targets.value, sources.value
            if heads > 1:
                head = torch.arange(heads, device=x.device)
                row, col = ((ends.unsqueeze(1) * heads + head).flatten() for ends in (row, col))
            ones = torch.ones_like(row, dtype=x.dtype)
            return SparseMatrix.from_coo(row, col, ones, (size * heads, len(x) * heads))

        key = sources, targets, size, len(x), heads, x.dtype
        matrix = self.constants.once(key, pattern)

        def scaled() -> SparseMatrix:
            ones = matrix.value.view(-1, heads, *[1] * (x.dim() - 2))
            return matrix.with_values(reduce(operator.mul, map(_read, scales), ones).flatten())

        if all(isinstance(scale, Constant | int | float) for scale in scales):
            return self.constants.once((key, x.dim(), scales), scaled) if scales else matrix
        return scaled()

    def _like(self, like: Tensor, rows: int | None = None) -> Tensor:
        shape = (len(like) if rows is None else rows, *like.shape[1:])
        return self.constants.zeros(shape, like.dtype, like.device).value


def _read(scale: Node | float) -> Any:
    return scale.read() if isinstance(scale, Node) else scale
