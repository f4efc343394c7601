"""Users' files as text, and the keys that say how their tables are read."""

from collections.abc import Collection
from dataclasses import dataclass

import chardet

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


@dataclass(frozen=True)
class Reading:
    """The ``dataset`` keys that say how tables are read."""

    task: str = "node"
    regression: bool = False
    ignore_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()
    missing_label: str = "auto"
    encodings: tuple[str, ...] = ENCODINGS


def decode(raw: bytes, encodings: Collection[str] = ENCODINGS) -> str:
    guess = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=encodings)
    return raw.decode(guess["encoding"] or "utf-8")
