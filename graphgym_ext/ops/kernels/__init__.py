"""Triton kernels. ``ops.fused`` calls them, and their references say what they compute."""

import triton
from torch import Tensor


def by_run(tensor: Tensor) -> tuple[Tensor, int]:
    """Returns a tensor whose runs are each contiguous, and the step from one to the next."""
    tensor = tensor if tensor[0].is_contiguous() else tensor.contiguous()
    return tensor, tensor.stride(0)


def tile(size: int) -> int:
    """Returns the side of a tile that holds ``size`` values, and that ``tl.dot`` takes."""
    return max(16, triton.next_power_of_2(size))
