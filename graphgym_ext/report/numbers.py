"""Figures as text, alike in the terminal and in the report."""

import math

NOTHING = "–"


def number(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign}z,.{digits}f}".replace("-", "−") if math.isfinite(value) else NOTHING


def with_spread(value: float, spread: float, digits: int) -> str:
    text = number(value, digits)
    return f"{text} ± {number(spread, digits)}" if math.isfinite(spread) else text


def interval(
    value: float,
    half_width: float,
    digits: int,
    sign: str = "",
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> str:
    """The interval, cut to the values that are possible."""
    low, high = bounds
    ends = (number(min(max(value + s * half_width, low), high), digits, sign) for s in (-1, 1))
    return " to ".join(ends) if math.isfinite(half_width) else NOTHING


def probability(p: float) -> str:
    return NOTHING if math.isnan(p) else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}"
