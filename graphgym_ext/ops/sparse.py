"""Sparse matrices whose product is differentiable, stackable under vmap and capture-safe.

Shapes: the matrix is ``[M, N]`` with ``E`` entries, features are ``[N, F]``, and ``R`` runs stack.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from graphgym_ext.ops import private, references
from graphgym_ext.ops.native import native

Norm = Literal["sum", "mean", "gcn", "gcn_out", "loops"]


class Layout(NamedTuple):
    """Compressed rows. Position ``p`` holds entry ``order[p]``, which lies in column ``col[p]``."""

    start: Tensor
    col: Tensor
    order: Tensor

    @staticmethod
    def of(row: Tensor, col: Tensor, num_rows: int) -> "Layout":
        order = row.sort(stable=True).indices
        count = row.new_zeros(num_rows).scatter_add(0, row, torch.ones_like(row))
        return Layout(count.cumsum(0) - count, col.gather(0, order), order)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A sparse matrix stored with its transpose. Repeated entries add up."""

    row: Tensor
    col: Tensor
    value: Tensor
    by_row: Layout
    by_col: Layout
    shape: tuple[int, int]

    @staticmethod
    def from_coo(row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]) -> "SparseMatrix":
        by_row, by_col = Layout.of(row, col, shape[0]), Layout.of(col, row, shape[1])
        return SparseMatrix(row, col, value, by_row, by_col, shape)

    @staticmethod
    def from_rows(col: Tensor, value: Tensor, num_cols: int) -> "SparseMatrix":
        """Builds a matrix with ``k`` entries in every row, from ``[M, k]`` columns and values."""
        (num_rows, k), col = col.shape, col.flatten()
        rows, entries = (torch.arange(n, device=col.device) for n in (num_rows, len(col)))
        row = rows.unsqueeze(1).expand(-1, k).flatten()
        by_row, by_col = Layout(rows * k, col, entries), Layout.of(col, row, num_cols)
        return SparseMatrix(row, col, value.flatten(), by_row, by_col, (num_rows, num_cols))

    def with_values(self, value: Tensor) -> "SparseMatrix":
        """Returns the same pattern with other values, in the order of ``row`` and ``col``."""
        return replace(self, value=value)

    @cached_property
    def _sorted_values(self) -> tuple[Tensor, Tensor]:
        return self._sort_values()

    def _sort_values(self) -> tuple[Tensor, Tensor]:
        value = self.value.detach()
        return value.gather(0, self.by_row.order), value.gather(0, self.by_col.order)

    @property
    def is_constant(self) -> bool:
        """Whether it has single-precision entries, and they need no gradient."""
        value = private.unwrapped(self.value)
        return value.dtype == torch.float32 and bool(value.numel()) and not value.requires_grad

    @property
    def compressed(self) -> tuple[Tensor, ...]:
        """The starts, columns and values of its rows, and then of its columns."""
        value, value_t = self._sorted_values
        return (
            self.by_row.start,
            self.by_row.col,
            value,
            self.by_col.start,
            self.by_col.col,
            value_t,
        )

    def beside(self, other: "SparseMatrix") -> "SparseMatrix":
        """Returns the matrix that has this one and the other along its diagonal."""
        (rows, cols), (more_rows, more_cols) = self.shape, other.shape
        row, col = torch.cat([self.row, other.row + rows]), torch.cat([self.col, other.col + cols])
        value = torch.cat([self.value, other.value])
        return SparseMatrix.from_coo(row, col, value, (rows + more_rows, cols + more_cols))

    @native
    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiplies ``[N, ...]`` features, in the wider of the two precisions."""
        if x.dim() != 2:
            return (self @ x.reshape(len(x), -1)).reshape(self.shape[0], *x.shape[1:])
        if len(x) != self.shape[1]:
            raise ValueError(f"Expected features for {self.shape[1]} nodes, got {len(x)}")
        dtype = torch.promote_types(x.dtype, self.value.dtype)
        if references.sparse_product.serves(x) and self.is_constant:
            return references.sparse_product([x, *self.compressed])[0]
        value, value_t = (
            self._sort_values() if torch.compiler.is_compiling() else self._sorted_values
        )
        return _Product.apply(
            x.to(dtype),
            *(self.value, self.row, self.col),
            *(self.by_row.start, self.by_row.col, value.to(dtype)),
            *(self.by_col.start, self.by_col.col, value_t.to(dtype)),
        )


def adjacency(
    edge_index: Tensor,
    num_nodes: int,
    norm: Norm = "sum",
    dtype: torch.dtype | None = None,
    weight: Tensor | None = None,
) -> SparseMatrix:
    """Returns the matrix that gathers each node's incoming messages, each by its edge's weight.

    ``sum`` and ``mean`` aggregate the edges as given. ``loops`` is :math:`A + I` with one self-loop
    a node: loops already there give it their weight, and stay as entries of value zero, so that no
    shape depends on the data. ``gcn`` is :math:`D^{-1/2} (A + I) D^{-1/2}`. ``D`` counts incoming
    edges, or outgoing ones under ``gcn_out``, as GraphGym's general layer does.
    """
    col, row = edge_index[0], edge_index[1]
    dtype = torch.promote_types(dtype or torch.get_default_dtype(), torch.float32)
    value = torch.ones_like(row, dtype=dtype) if weight is None else weight.to(dtype)
    if norm not in ("sum", "mean"):
        nodes, between = torch.arange(num_nodes, device=row.device), value * (row != col)
        loops = torch.ones_like(nodes, dtype=dtype)
        if weight is not None:
            own = value.new_zeros(num_nodes).scatter_add(0, row, value - between)
            loops = own.where(own > 0, loops)
        value = torch.cat([between, loops])
        row, col = torch.cat([row, nodes]), torch.cat([col, nodes])
    if norm not in ("sum", "loops"):
        degree = value.new_zeros(num_nodes).scatter_add(0, col if norm == "gcn_out" else row, value)
        if norm == "mean":
            value = value / (degree if weight is None else degree.clamp_min(1e-30)).gather(0, row)
        else:
            scale = degree.rsqrt()
            value = scale.gather(0, row) * value * scale.gather(0, col)
    return SparseMatrix.from_coo(row, col, value, (num_nodes, num_nodes))


def _multiply(start: Tensor, col: Tensor, value: Tensor, x: Tensor) -> Tensor:
    x = x.detach().contiguous()
    if references.sparse_product.serves(x) and len(col) and len(start):
        return references.sparse_product.launch([t[None] for t in (x, start, col, value)], ())[0][0]
    # A weighted embedding bag is a CSR product. Unlike torch.sparse.mm it takes plain tensors,
    # never reads from the device, and sums in a fixed order.
    return torch.embedding_bag(x, col, start, per_sample_weights=value)[0]


class _Product(torch.autograd.Function):
    """``A @ x``. Arguments: x, A's entries (3), A by rows (3), A by columns (3)."""

    @staticmethod
    def forward(*tensors: Tensor) -> Tensor:
        return _multiply(*tensors[4:7], tensors[0])  # type: ignore[call-arg]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        x = inputs[0] if inputs[1].requires_grad else None
        ctx.save_for_backward(x, *inputs[2:4], *inputs[7:])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, row, col, start_t, col_t, value_t = ctx.saved_tensors
        grad_x = _multiply(start_t, col_t, value_t, grad) if ctx.needs_input_grad[0] else None
        grad_value = None
        if x is not None:
            # Each entry's product of grad[row] and x[col], with no row copied for each entry.
            grad_value = private.sampled_product(
                grad.contiguous(), x.contiguous(), col.contiguous(), start_t, row.contiguous(), 0
            )
        return grad_x, grad_value, *[None] * 8

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *tensors: Tensor) -> tuple[Tensor, int]:
        runs = info.batch_size
        if all(dim is None for dim in dims[1:]):
            # One matrix for all runs: fold the run axis into the feature axis.
            x = tensors[0].movedim(dims[0] or 0, 1)
            return _Product.apply(x.flatten(1), *tensors[1:]).unflatten(1, x.shape[1:]), 1

        # A matrix for each run: lay them along the diagonal of one large matrix.
        stacked = [
            tensor.expand(runs, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims, strict=True)
        ]
        m, n, e = stacked[4].size(1), stacked[7].size(1), stacked[1].size(1)
        run = torch.arange(runs, device=tensors[0].device).unsqueeze(1)
        shifts = (0, 0, m, n, e, n, 0, e, m, 0)
        joined = [
            (tensor + run * shift if shift else tensor).flatten(0, 1)
            for tensor, shift in zip(stacked, shifts, strict=True)
        ]
        return _Product.apply(*joined).unflatten(0, (runs, m)), 0
