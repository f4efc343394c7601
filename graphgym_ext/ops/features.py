"""Node features that stay sparse through dropout and linear layers, in unmodified models."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.ops.convolution import plus
from graphgym_ext.ops.private import tree_map_only
from graphgym_ext.ops.sparse import SparseMatrix

# Past these, a dense product is about as fast.
MAX_DENSITY = 0.2
MIN_WIDTH = 64
_COLUMNS_AN_ENTRY = 16  # For a matrix that is built anew for each batch.

_PRODUCTS = {torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__}
_METADATA = {
    *(getattr(Tensor, name) for name in ("size", "dim", "numel", "is_floating_point", "__len__")),
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
}


class SparseFeatures(Tensor):
    """An ``[N, F]`` tensor backed by a sparse matrix.

    ``linear``, ``matmul`` and ``dropout`` use the matrix. Any other function sees the dense values.
    """

    matrix: SparseMatrix
    original: Tensor
    edited: bool

    @staticmethod
    def if_faster(x: Tensor, device: torch.device | None = None) -> Tensor:
        """Returns ``x`` on the device, wrapped if it is wide and mostly zero."""
        if not _is_wide(x) or int(x.count_nonzero()) > MAX_DENSITY * x.numel():
            return x.to(device)
        row, col = x.nonzero(as_tuple=True)
        row, col, value = (tensor.to(device) for tensor in (row, col, x[row, col]))
        matrix = SparseMatrix.from_coo(row, col, value, (len(x), x.size(1)))
        return _wrap(x.to(device), matrix, False)

    @staticmethod
    def of(matrix: SparseMatrix) -> "SparseFeatures":
        """Wraps a matrix with no repeated entries, and makes no dense copy of it."""
        return _wrap(matrix.value.new_zeros(()).expand(matrix.shape), matrix, True)

    def map_entries(self, function: Callable[[Tensor], Tensor]) -> "SparseFeatures":
        """Applies a function to the vector of non-zero entries."""
        return _wrap(self.original, self.matrix.with_values(function(self.matrix.value)), True)

    def dense(self) -> Tensor:
        if not self.edited:
            return self.original
        matrix = self.matrix
        position = matrix.row * matrix.shape[1] + matrix.col
        flat = matrix.value.new_zeros(self.original.numel()).scatter(0, position, matrix.value)
        return flat.view(matrix.shape)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], cls):
            x, rest = args[0], args[1:]
            if func in _METADATA:
                return func(x.original, *rest, **kwargs)
            if func is F.linear:
                return _linear(x.matrix, *rest, **kwargs)
            if func in _PRODUCTS and rest and rest[0].dim() == 2 and not kwargs:
                return x.matrix @ rest[0]
            if func is F.dropout:
                kwargs = {**kwargs, "inplace": False}
                return x.map_entries(lambda value: F.dropout(value, *rest, **kwargs))
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs))
        return func(*args, **kwargs)


def row_entries(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns ``[N, k]`` columns and values that hold all of ``x``, if few for each row do."""
    if not _is_wide(x):
        return None
    k = max(1, int(x.count_nonzero(1).max()))
    if k * _COLUMNS_AN_ENTRY > x.size(1):
        return None
    col = torch.cat([block.abs().topk(k).indices for block in x.split(4096)])
    return col, x.gather(1, col)


def _is_wide(x: Tensor) -> bool:
    return x.dim() == 2 and x.is_floating_point() and x.size(1) >= MIN_WIDTH


def _wrap(original: Tensor, matrix: SparseMatrix, edited: bool) -> SparseFeatures:
    features = original.as_subclass(SparseFeatures)
    features.matrix, features.original, features.edited = matrix, original, edited
    return features


def _linear(matrix: SparseMatrix, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return plus(matrix @ weight.t(), bias)
