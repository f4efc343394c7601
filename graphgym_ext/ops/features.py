"""Node features that stay sparse through dropout and linear layers, in unmodified models."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.errors import InputError
from graphgym_ext.ops.convolution import plus
from graphgym_ext.ops.private import tree_map_only
from graphgym_ext.ops.sparse import SparseMatrix

# Past these, a dense product is about as fast.
MAX_DENSITY = 0.2
MIN_WIDTH = 64
_COLUMNS_AN_ENTRY = 16  # For a matrix that is built anew for each batch.

# Cells of a matrix: the most that are kept dense by choice, and the most that are made so.
PACK_ABOVE, MAX_DENSE = 2**24, 2**29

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
    rows: tuple[Tensor, Tensor] | None = None  # The ``[N, k]`` columns and values, if packed.

    @staticmethod
    def if_faster(x: Tensor, device: torch.device | None = None) -> Tensor:
        """Returns ``x`` on the device, wrapped if it is wide and mostly zero."""
        if rows := packed_rows(x):
            return pack(rows[0].to(device), rows[1].to(device), x.size(1), always=True)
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
        if (cells := self.original.numel()) > MAX_DENSE and not any(self.original.stride()):
            raise InputError(
                f"A step of this design needs the features as a dense {matrix.shape[0]:,} x "
                f"{matrix.shape[1]:,} matrix of {cells * 4 / 2**30:.1f} GiB. The limit is "
                f"{MAX_DENSE * 4 >> 30} GiB. Merge rare categories, or list their column in "
                "dataset.ignore_columns."
            )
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


def pack(col: Tensor, value: Tensor, width: int, always: bool = False) -> Tensor:
    """Returns the matrix with ``[N, k]`` entries in these columns. A large one stays sparse."""
    if not always and (len(col) * width <= PACK_ABOVE or col.size(1) > MAX_DENSITY * width):
        return value.new_zeros(len(col), width).scatter_(1, col, value)
    features = SparseFeatures.of(SparseMatrix.from_rows(col, value, width))
    features.rows = col, value
    return features


def packed_rows(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns the columns and values of a matrix that :func:`pack` has left sparse."""
    return x.rows if isinstance(x, SparseFeatures) else None


def take_rows(x: Tensor, index: Tensor | slice) -> Tensor:
    rows = packed_rows(x)
    return pack(rows[0][index], rows[1][index], x.size(1)) if rows else x[index]


def dense_blocks(x: Tensor) -> Iterable[Tensor]:
    """Returns a tensor as it is or, if it is packed, as dense blocks of rows."""
    if not packed_rows(x):
        return [x]
    step = max(1, PACK_ABOVE // 4 // x.size(1))
    return (take_rows(x, slice(at, at + step)) for at in range(0, len(x), step))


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
