"""NumPy's forms of small calls. Reaching its loops takes a fifth as long as reaching torch's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from graphgym_ext.train.tape.calls import Call

SMALL = 4096  # Numbers, past which torch's loops make up for that.

_TYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)
_ARITHMETIC = {"mul": np.multiply, "sub": np.subtract, "div": np.divide, "add": np.add}
_ARITHMETIC |= {"clamp_min": np.maximum, "clamp_max": np.minimum}  # type: ignore[dict-item]
_LOGIC = {"ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less}
_LOGIC |= {"eq": np.equal, "ne": np.not_equal}  # type: ignore[dict-item]


def on_arrays(call: Call) -> Callable[..., Any] | None:
    """Returns a function of the call's positional arguments and ``out``, if one does the same."""
    name, args, out = call.name, call.args, call.only_result
    tensors = [*call.operands, *filter(None, call.results)]
    if not call.operands or any(tensor.dtype not in _TYPES for tensor in tensors):
        return None
    if name == "index_copy_":
        return _put
    if any(math.prod(tensor.shape) > SMALL for tensor in tensors):
        return None
    if out and name in ("clone", "_to_copy"):
        return lambda x, out: np.copyto(out, x, "unsafe")
    dtype = call.operands[0].dtype
    numbers = float | int if dtype.is_floating_point else int
    if call.kwargs or len(args) != 2 or args[0] is not call.operands[0]:
        return None
    if getattr(args[1], "dtype", None) != dtype and not isinstance(args[1], numbers):
        return None
    if out and name in _LOGIC:
        return _LOGIC[name] if out.dtype == torch.bool else None
    ufunc = _ARITHMETIC.get(name.removesuffix("_"))
    if not ufunc or dtype == torch.bool or (out or args[0]).dtype != dtype:
        return None
    return ufunc if out else lambda x, y: ufunc(x, y, out=x)


def _put(target: np.ndarray, dim: int, index: np.ndarray, source: np.ndarray) -> None:
    target.swapaxes(0, dim)[index] = source.swapaxes(0, dim)
