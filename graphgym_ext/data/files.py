"""The user's own data: finding its files, noticing edits, and reading each version once."""

import functools
import hashlib
import re
from collections.abc import Iterable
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

TEXT = (".csv", ".tsv", ".txt", ".edges", ".edgelist")
_ARRAYS, _NETWORKS = (".npz", ".pt", ".pth"), (".graphml", ".gexf", ".gml")
_FIRST = (".csv", ".tsv", ".parquet")  # In a folder, these win over other formats.
_TABLES = (*TEXT, ".parquet", ".xlsx")
_COMPRESSED = (".gz", ".bz2", ".xz")
_WORDS = {
    "nodes": ("nodes", "node", "nodelist", "vertices"),
    "edges": ("edges", "edge", "edgelist", "links", "relationships", "rels"),
    "graphs": ("graphs",),
}
_UNSUPPORTED = {
    **dict.fromkeys((".pkl", ".pickle", ".gpickle"), "a pickle, which could run code"),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "a workbook, but not an .xlsx"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "an archive, which needs unpacking"),
    **dict.fromkeys((".sdf", ".mol", ".mol2"), "a file of structures, not a table of SMILES"),
    **{".json": "JSON", ".mat": "a MATLAB file", ".h5": "an HDF5 file", ".net": "a Pajek file"},
    **{".npy": "a single array", ".mtx": "a Matrix Market file", ".dot": "a Graphviz file"},
}


def locate(name: str, root: str = ".") -> Path:
    """Returns the folder or file ``name``, from the working folder or else from ``root``."""
    for path in (Path(name).expanduser(), Path(root, name).expanduser()):
        if path.exists():
            return path
    raise InputError(f"There is no folder or file {name!r}, here or in {root!r}.")


def version(path: Path) -> str:
    """Returns a hash that any edit of the data changes."""
    stats = {role: (file.resolve(), file.stat()) for role, file in members(path).items()}
    return digest(
        {role: _hash(file, stat.st_size, stat.st_ctime_ns) for role, (file, stat) in stats.items()}
    )


def read_files(
    path: Path, reading: Reading, cache: Cache | None = None, like: dict[str, Any] | None = None
) -> Corpus:
    """Reads tables, or one file of arrays. ``like`` is a trained model's schema."""

    def read() -> dict[str, Any]:
        from graphgym_ext.data.folder import from_tables  # pandas is slow to import.
        from graphgym_ext.data.formats import read_tables

        corpus = from_tables(read_tables(members(path), reading), reading, like)
        if version(path) != before:
            raise InputError(f"{path} changed while it was being read. Run the command again.")
        return corpus.to_dict()

    before, whole = version(path), members(path).get("whole")
    if whole and format_of(whole) in _ARRAYS:
        corpus = read_arrays(whole, reading)
    else:
        corpus = Corpus.from_dict(cache.get("files", (before, reading), read) if cache else read())
    return replace(corpus, name=str(path))


def is_molecules(path: Path, reading: Reading) -> bool:
    whole = members(path).get("whole")
    if whole is None or format_of(whole) not in _TABLES:
        return False
    return _has_smiles(whole.resolve(), whole.stat().st_ctime_ns, reading)


def format_of(path: Path) -> str:
    """Returns the suffix in lower case, under that of any compression of text."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if suffix in _COMPRESSED and inner in (*TEXT, *_NETWORKS) else suffix


def by_kind(names: Iterable[str], where: Path) -> dict[str, str]:
    """Tells which of some files or sheets hold the nodes, the edges and the graphs."""
    found: dict[str, str] = {}
    for kind, words in _WORDS.items():
        ranks = {
            name: (stem != kind, stem != kind or Path(name).suffix.lower() not in _FIRST)
            for name in names
            for stem in [name.lower().partition(".")[0]]
            # A folder's other files may mention graphs.
            if stem == kind
            or (kind != "graphs" and set(re.split(r"[\W_]+", name.lower())) & {*words})
        }
        best = [name for name in ranks if ranks[name] == min(ranks.values())]
        if len(best) > 1:
            raise InputError(f"{where} has both {best[0]} and {best[1]}. Keep one table of {kind}.")
        found |= {kind: best[0]} if best else {}
    if len(set(found.values())) < len(found):  # Such as `nodes_and_edges.xlsx`.
        return {}
    return found


def members(path: Path) -> dict[str, Path]:
    """Returns the data's files by what they hold. One that stands alone is ``whole``."""
    readable = (*_TABLES, *_ARRAYS, *_NETWORKS)
    found = {"whole": path}
    if path.is_dir():
        visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        tables = [file.name for file in visible if format_of(file) in _TABLES]
        found = {kind: path / name for kind, name in by_kind(tables, path).items()}
        data = [file for file in visible if format_of(file) in readable and file.suffix != ".txt"]
        if not found and len(data) == 1:
            found = {"whole": data[0]}
        elif "edges" not in found:
            others = [file for file in visible if format_of(file) in _UNSUPPORTED]
            for name in by_kind([file.name for file in others], path).values():
                raise _unsupported(path / name)
            held = ", ".join(file.name for file in visible[:10]) or "nothing"
            raise InputError(f"{path} has no table of edges, such as edges.csv. It holds {held}.")
    for file in found.values():
        if format_of(file) not in readable:
            raise _unsupported(file)
        if not file.is_file():
            raise InputError(f"{file} is not a regular file.")
        check_size(file, file.stat().st_size)
    return found


def check_size(file: Path, size: int) -> None:
    text = format_of(file) not in (".parquet", *_ARRAYS)
    if size > (limit := MAX_TEXT_BYTES if text else MAX_BYTES):
        advice = " Save it as Parquet." * text
        raise InputError(f"{file} is larger than the limit of {limit >> 30} GiB.{advice}")


def _unsupported(file: Path) -> InputError:
    kind = _UNSUPPORTED.get(format_of(file), "of a kind that is not supported")
    formats = ", ".join((*_TABLES, *_NETWORKS, *_ARRAYS))
    return InputError(f"{file} is {kind}. The formats that can be read are {formats}.")


@functools.lru_cache(maxsize=256)
def _has_smiles(path: Path, changed: int, reading: Reading) -> bool:
    from graphgym_ext.data.formats import holds_molecules

    return holds_molecules(path, reading)


@functools.lru_cache(maxsize=256)
def _hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
