"""Tuning a CPU's memory allocator."""

import ctypes
import functools
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large tensors to the system, only to fault them in next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**28):
            mallopt(_M_TRIM_THRESHOLD, 2**30)
