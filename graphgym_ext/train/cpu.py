"""Tuning for CPUs: the memory allocator, and faster stand-ins for some of torch's operators."""

import ctypes
import functools
import math
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.ops import private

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
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large tensors to the system, only to fault them in next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**28):
            mallopt(_M_TRIM_THRESHOLD, 2**30)


def faster_kernel(func: Any, args: tuple[Any, ...], kwargs: Any) -> Callable[..., Any] | None:
    """Returns a faster way to compute ``func`` on arguments of these shapes, if there is one."""
    if func in (aten.mm.default, aten.addmm.default) and _ONEDNN_IS_FASTER and not kwargs:
        *bias, left, right = args
        work = math.prod(math.ceil(size / _VECTOR) * _VECTOR for size in (len(left), *right.shape))
        if (
            left.dtype == torch.float32
            and work >= _LEAST_WORK * (1 if left.is_contiguous() else 3)
            and (right.is_contiguous() or right.t().is_contiguous())
            and all(b.shape == right.shape[1:] and b.is_contiguous() for b in bias)
        ):
            return private.onednn_addmm if bias else functools.partial(private.onednn_addmm, None)
    if func is aten.sort.stable and len(args) == 1 and kwargs == {"stable": True}:
        [keys] = args
        if keys.dtype == torch.long and keys.dim() == 1 and len(keys) >= _LEAST_KEYS:
            return _radix_sort
    return None


def _radix_sort(keys: Tensor, stable: bool) -> tuple[Tensor, Tensor]:
    """Sorts a batch's node numbers, which nearly always fit the 16 bits that NumPy counts by."""
    values = keys.numpy()
    if np.bitwise_or.reduce(values) >> 16:
        return keys.sort(stable=True)
    order = torch.from_numpy(values.astype(np.uint16).argsort(kind="stable"))
    return keys.index_select(0, order), order
