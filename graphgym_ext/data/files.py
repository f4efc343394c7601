"""The user's own data: finding its files, noticing edits, and reading each version once."""

import functools
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from graphgym_ext.data.arrays import read_arrays
from graphgym_ext.data.cache import Cache, digest
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError

MAX_TEXT_BYTES = 2**30
MAX_BYTES = 2**34

_ROLES = ("nodes", "edges", "graphs")
_TEXT, _ARRAYS = (".csv", ".tsv"), (".npz", ".pt")


def locate(name: str, root: str = ".") -> Path:
    """Returns the folder or file ``name``, from the working folder or else from ``root``."""
    for path in (Path(name).expanduser(), Path(root, name).expanduser()):
        if path.exists():
            return path
    raise InputError(f"There is no folder or file {name!r}, here or in {root!r}.")


def version(path: Path) -> str:
    """Returns a hash that any edit of the data changes."""
    stats = {role: (file.resolve(), file.stat()) for role, file in _members(path).items()}
    return digest(
        {role: _hash(file, stat.st_size, stat.st_ctime_ns) for role, (file, stat) in stats.items()}
    )


def read_files(
    path: Path, reading: Reading, cache: Cache | None = None, like: dict[str, Any] | None = None
) -> Corpus:
    """Reads a folder of tables or one file of arrays. ``like`` is a trained model's schema."""

    def read() -> dict[str, Any]:
        from graphgym_ext.data.folder import read_folder  # pandas is slow to import.

        corpus = read_folder(_members(path), reading, like)
        if version(path) != before:
            raise InputError(f"{path} changed while it was being read. Run the command again.")
        return corpus.to_dict()

    before = version(path)
    if not path.is_dir():
        corpus = read_arrays(path, reading.task)
    else:
        corpus = Corpus.from_dict(cache.get("files", (before, reading), read) if cache else read())
    return replace(corpus, name=str(path))


def _members(path: Path) -> dict[str, Path]:
    members: dict[str, Path] = {}
    if not path.is_dir():
        if path.suffix.lower() not in _ARRAYS:
            raise InputError(
                f"{path} is not an .npz or .pt file. For tables, name the folder that holds "
                "nodes.csv and edges.csv."
            )
        members["arrays"] = path
    else:
        for file in sorted(path.iterdir()):
            role = file.stem.lower()
            table = role in _ROLES and file.suffix.lower() in (*_TEXT, ".parquet")
            if table and members.setdefault(role, file) != file:
                raise InputError(f"{path} has both {members[role].name} and {file.name}.")
        for role in ("nodes", "edges"):
            if role not in members:
                raise InputError(f"{path} has no {role}.csv, {role}.tsv or {role}.parquet.")
    for file in members.values():
        text = file.suffix.lower() in _TEXT
        if not file.is_file():
            raise InputError(f"{file} is not a regular file.")
        if file.stat().st_size > (limit := MAX_TEXT_BYTES if text else MAX_BYTES):
            advice = " Save it as Parquet." * text
            raise InputError(f"{file} is larger than the limit of {limit >> 30} GiB.{advice}")
    return members


@functools.lru_cache(maxsize=256)
def _hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
