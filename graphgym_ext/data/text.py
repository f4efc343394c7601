"""Users' files as text."""

from collections.abc import Collection

import chardet

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def decode(raw: bytes, encodings: Collection[str] = ENCODINGS) -> str:
    guess = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=encodings)
    return raw.decode(guess["encoding"] or "utf-8")
