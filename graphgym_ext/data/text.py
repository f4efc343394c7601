"""Users' files as text, and the keys that say how their tables are read."""

from collections.abc import Collection
from dataclasses import dataclass

import chardet

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


@dataclass(frozen=True)
class Reading:
    """The ``dataset`` keys that say how data is read. ``named`` pairs a role with its column."""

    task: str = "node"
    regression: bool = False
    named: tuple[tuple[str, str], ...] = ()
    label_columns: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()
    missing_label: str = "auto"
    skip_invalid_smiles: bool = False
    encodings: tuple[str, ...] = ENCODINGS
    first_release: bool = False

    def column(self, role: str) -> str:
        """Returns the name that the config gives a role, or "" if it is left to be found."""
        return dict(self.named).get(role, "")


def decode(raw: bytes, encodings: Collection[str] = ENCODINGS, errors: str = "strict") -> str:
    guess = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=encodings)
    return raw.decode(guess["encoding"] or "utf-8", errors)
