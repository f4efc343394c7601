"""The function that makes each call of a replay."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.train.tape.arrays import SMALL, on_arrays
from graphgym_ext.train.tape.calls import Call, Operand, View, is_sparse_product
from graphgym_ext.train.tape.constants import Constants

aten = torch.ops.aten

# MKL, behind torch.mm, leaves AVX-512 unused on AMD processors. From Zen 5 on, which these flags
# single out, oneDNN takes half the time, also in float32, once a product is large enough to repay
# the call. On Zen 4 it is the slower.
_ONEDNN_IS_FASTER = torch.backends.mkldnn.is_available() and all(
    map(torch.cpu.get_capabilities().get, ("sse4a", "avx512_f", "avx_vnni"))
)
_LEAST_WORK = 1.2e6
_VECTOR = 16
_LEAST_KEYS = 2000


def _copy(x: Tensor, *, out: Tensor, **_: Any) -> None:
    out.copy_(x)


def _fill(_: Any, value: float, *, out: Tensor, **__: Any) -> None:
    out.fill_(value)


def _relu(x: Tensor, *, out: Tensor) -> None:
    torch.clamp_min(x, 0, out=out)


# Operators that write straight into ``out``. For most others torch would allocate and copy.
WRITE_INTO: dict[str, Callable[..., Any]] = {
    name: getattr(torch, name)
    for name in """
    abs add addcmul addmm amax bitwise_and bmm cat clamp clamp_max clamp_min cumsum div eq exp
    gather ge gt index_add index_select le lerp log lt maximum minimum mm mul ne neg reciprocal
    rsqrt scatter_add sigmoid sqrt stack sub tanh where
    """.split()  # noqa: SIM905
} | {"clone": _copy, "_to_copy": _copy, "full": _fill, "relu": _relu}
WRITE_INTO["threshold_backward"] = lambda *args, out: aten.threshold_backward.grad_input(
    *args, grad_input=out
)


class Kernel(NamedTuple):
    """With ``fills`` it takes ``out``. ``on_arrays`` does the same to NumPy arrays, sooner."""

    function: Callable[..., Any]
    fills: bool = False
    on_arrays: Callable[..., Any] | None = None


def exact_kernel(call: Call) -> Kernel:
    """Returns a kernel that gives the bits that the recorded operator gave."""
    out = call.only_result
    if out and call.name in WRITE_INTO and not call.edits and not call.is_sparse:
        return Kernel(WRITE_INTO[call.name], True)
    return Kernel(private.operator_parts(call.func)[0])


def best_kernel(call: Call, constants: Constants) -> Kernel:
    if call.is_sparse:
        return exact_kernel(call)
    return _faster_kernel(call, constants) or exact_kernel(call)._replace(on_arrays=on_arrays(call))


def _faster_kernel(call: Call, constants: Constants) -> Kernel | None:
    """Returns a faster kernel for these shapes, if there is one. It may round otherwise."""
    func, args = call.func, call.args
    if func is aten.sort.stable and len(args) == 1 and call.kwargs == {"stable": True}:
        [keys] = args
        suits = keys.dtype == torch.long and len(keys.shape) == 1 and keys.shape[0] >= _LEAST_KEYS
        return Kernel(_radix_sort) if suits else None
    out = call.only_result
    if not out or out.dtype != torch.float32 or call.kwargs:
        return None
    if func in (aten.mm.default, aten.addmm.default):
        return _product(args[-2], args[-1], args[:-2])
    if is_sparse_product(call) and out.shape[1] < _VECTOR and torch.backends.mkl.is_available():
        fixed = all(operand in constants for operand in call.operands[1:])
        return _narrow_sparse_product(call, constants) if fixed else None
    if func is aten.sum.dim_IntList and len(args) == 2 and isinstance(args[0], View):
        return _sum_as_product(*args)
    if func is aten.native_batch_norm.default and not args[5] and len(out.shape) == 2:
        return Kernel(_scale_and_shift, True) if len(call.operands) == 5 else None
    return None


def _product(left: Operand, right: Operand, bias: tuple[Operand, ...]) -> Kernel | None:
    (rows, inner), columns = left.shape, right.shape[1]
    work = math.prod(math.ceil(size / _VECTOR) * _VECTOR for size in (rows, inner, columns))
    by_rows = _strides(left) == (inner, 1)
    if (
        _ONEDNN_IS_FASTER
        and work >= _LEAST_WORK * (1 if by_rows else 3)
        and _strides(right) in ((columns, 1), (1, inner))
        and all((b.shape, _strides(b)) == ((columns,), (1,)) for b in bias)
    ):
        return Kernel(
            private.onednn_addmm if bias else functools.partial(private.onednn_addmm, None)
        )
    # MKL is up to seven times slower when the result's rows are shorter than its vectors.
    narrow = 1 < columns < _VECTOR <= min(rows, inner) and rows * inner >= 2 * SMALL
    return Kernel(_transposed_product, True) if narrow else None


def _narrow_sparse_product(call: Call, constants: Constants) -> Kernel:
    """MKL takes a third less time for each entry than an embedding bag does."""
    col, start, value = map(constants.read, call.operands[1:])  # type: ignore[arg-type]
    starts, shape = (
        torch.cat([start, start.new_tensor([len(col)])]),
        (len(start), call.args[0].shape[0]),
    )
    with warnings.catch_warnings(action="ignore"):  # That such tensors are new.
        matrix = torch.sparse_csr_tensor(
            starts.int(), col.int(), value, shape, check_invariants=False
        )
    return Kernel(lambda x, *_, out: torch.addmm(out, matrix, x, beta=0, out=out), True)


def _sum_as_product(x: View, dims: list[int] | None) -> Kernel | None:
    """A sum along a short last axis does not vectorise, and one down a matrix is slow to start."""
    size, last = math.prod(x.shape), len(x.shape) - 1
    if size < SMALL or not dims or len(dims) > 1 or x.dtype != torch.float32:
        return None
    if x.strides != torch.empty(x.shape, device="meta").stride():
        return None
    if dims[0] in (-1, last) and last:
        ones = torch.ones(x.shape[-1])
        return Kernel(
            lambda x, _, out: torch.mv(x.view(-1, len(ones)), ones, out=out.view(-1)), True
        )
    if dims[0] == 0 and last == 1:
        ones = torch.ones(x.shape[0])
        return Kernel(lambda x, _, out: torch.mv(x.T, ones, out=out), True)
    return None


def _transposed_product(*operands: Tensor, out: Tensor) -> None:
    *bias, left, right = operands
    product = torch.mm(right.T, left.T).T
    torch.add(product, bias[0], out=out) if bias else out.copy_(product)


def _scale_and_shift(x: Tensor, *rest: Any, out: Tensor) -> None:
    weight, bias, mean, variance, _, _, eps = rest
    scale = (variance + eps).rsqrt_().mul_(weight)
    torch.addcmul(bias.addcmul(mean, scale, value=-1), x, scale, out=out)


def _radix_sort(keys: Tensor, stable: bool) -> tuple[Tensor, Tensor]:
    """Sorts a batch's node numbers, which nearly always fit the 16 bits that NumPy counts by."""
    values = keys.numpy()
    if np.bitwise_or.reduce(values) >> 16:
        return keys.sort(stable=True)
    order = torch.from_numpy(values.astype(np.uint16).argsort(kind="stable"))
    return keys.index_select(0, order), order


def _strides(operand: Operand) -> tuple[int, ...]:
    return operand.strides if isinstance(operand, View) else operand.stride()
