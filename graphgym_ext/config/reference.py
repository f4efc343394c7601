"""The keys and components that exist, as rows for ``graphgym-ext list`` and the manual."""

from typing import Any

from graphgym_ext.config import schema, stock
from graphgym_ext.plugin.keys import KEYS, Key


def keys() -> list[tuple[str, ...]]:
    """Returns each key that does something, with its default and its meaning, by group."""
    current = schema.current()
    unlisted = (*stock.NEUTRAL, *stock.IDLE, *stock.REFUSED, *stock.DROPPED)
    listed = [n for n in current.defaults if n in current.keys or not n.startswith(unlisted)]
    return [
        (name, _text(current.defaults[name]), _meaning(current.keys.get(name)))
        for name in sorted(listed, key=lambda name: name.rpartition(".")[0])
    ]


def components() -> list[tuple[str, ...]]:
    """Returns the keys that choose a component, with their values."""
    current = schema.current()
    names = [*stock.REGISTRIES, *(name for name in KEYS if name not in stock.REGISTRIES)]
    choices = {name: current.choices(name) for name in names}
    return [(name, ", ".join(map(_text, values))) for name, values in choices.items() if values]


def _meaning(key: Key | None) -> str:
    if key is None:
        return "Declared by a plugin."
    text = key.help
    if key.choices:
        text += f" One of {', '.join(map(_text, key.choices))}."
    elif key.low is not None and key.high is not None:
        text += f" From {key.low:,} to {key.high:,}."
    if key.search:
        tried = key.search if isinstance(key.search, str) else ", ".join(map(_text, key.search))
        text += f" Tuned over {tried}."
    return text


def _text(value: Any) -> str:
    return "''" if value == "" else str(value)
