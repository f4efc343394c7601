"""Keeping our own functions out of the interpreter that runs other people's modules."""

import functools
from collections.abc import Callable
from typing import Any

# While an interpreter is at work: its way of calling a function as it is, on ordinary tensors.
CALLERS: list[Callable[..., Any]] = []


def native[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return CALLERS[-1](function, args, kwargs) if CALLERS else function(*args, **kwargs)

    return call
