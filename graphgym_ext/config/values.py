"""Reading a value as it was meant, by the type of the key that it is for."""

import math
from typing import Any

from graphgym_ext.config.text import parse_yaml
from graphgym_ext.errors import InputError

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_NULLS = ("", "~", "null", "none")


def coerce(value: Any, like: Any) -> Any:
    """Returns ``value``, which may be text, with the type of the default ``like``.

    Raises:
        InputError: If it has no such reading, or more than one.
    """
    if isinstance(like, (list, tuple)):
        return _list(value, like[0] if like else None)
    if like is None:
        return guess(value)
    if isinstance(value, (list, tuple, dict)):
        raise InputError("takes one value, not a list; a grid file sweeps several")
    text = str(value).strip()
    if isinstance(like, str):
        return "none" if value is None else text
    if isinstance(like, bool):
        if text.lower() not in _BOOLEANS:
            raise InputError(f"must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    number = _number(text)
    if number is None:
        hint = "; write decimals with a point, and no thousands separator" if "," in text else ""
        raise InputError(f"must be a number, not {text!r}{hint}")
    if isinstance(like, float):
        return float(number)
    if number != int(number):
        raise InputError(f"must be a whole number, not {text}")
    return int(number)


def guess(value: Any) -> Any:
    """Returns the natural reading of a value whose key has no type."""
    if isinstance(value, (list, tuple)):
        return [guess(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith("["):
        return guess(parse_yaml(text))
    if text.lower() in _NULLS:
        return None
    if text.lower() in ("true", "false"):
        return _BOOLEANS[text.lower()]
    number = _number(text)
    return text if number is None else number


def _number(text: str) -> int | float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(text) if text.lstrip("+-").isdigit() else number


def _list(value: Any, like: Any) -> list[Any]:
    if isinstance(value, str):
        inner = value.strip()
        value = parse_yaml(f"[{inner[1:-1] if inner[:1] + inner[-1:] in ('[]', '()') else inner}]")
    if not isinstance(value, (list, tuple)):
        value = [value]
    return [coerce(item, like) for item in value]
