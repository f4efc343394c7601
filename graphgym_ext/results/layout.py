"""The names and file formats of a results folder."""

import csv
import io
import os
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import yaml

from graphgym_ext.errors import InputError
from graphgym_ext.results.record import FORMAT_VERSION, RunRecord

SPLITS = ("train", "val", "test")
PLAN, RECORD, CONFIG, STATS = "plan.json", "run.json", "config.yaml", "stats.json"
WEIGHTS, PREDICTIONS, CODE = "ckpt/best.pt", "predictions.npz", "code"
PAGE, REPORT, REPORT_INDEX = "report.html", "report", "report/files.json"
AGG, SUPERSEDED, SCRATCH = "agg", "superseded", ".scratch"
TRIALS, WINNERS, LIVE = "trials", "winners", "live"
NO_DESIGNS = (AGG, SUPERSEDED, SCRATCH, LIVE)

Row = dict[str, Any]

_NEGATIVE = re.compile(r"-[0-9.]+(e[-+]?[0-9]+)?")


def flush(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomic(path: Path, content: bytes, durable: bool = False) -> None:
    """Replaces a file, so that a reader or a crash finds either the old content or the new.

    Unless it is ``durable``, a power cut may leave it empty, so it must be one that is made again.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        if durable:
            flush(partial)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def subfolders(folder: Path) -> list[Path]:
    """The folders that may hold a design, by name."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return [folder / name for name in sorted(names) if name not in NO_DESIGNS]


def run_folders(folder: Path) -> list[Path]:
    """A design's runs, ours or stock GraphGym's, by number."""
    found = [
        path
        for path in subfolders(folder)
        if path.name.isdecimal() and ((path / RECORD).exists() or (path / "train").is_dir())
    ]
    return sorted(found, key=lambda path: int(path.name))


def check_version(content: Row, path: Path) -> None:
    """Refuses a file whose meaning this release cannot know."""
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, and this release of "
            f"graphgym-ext reads up to version {FORMAT_VERSION}. Upgrade graphgym-ext."
        )


def read_record(folder: Path) -> RunRecord | None:
    """Reads a run's record. A run without a whole record counts as not finished."""
    try:
        content = orjson.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, orjson.JSONDecodeError):
        return None
    check_version(content, folder / RECORD)
    return RunRecord(**content)


def read_whole(folder: Path) -> RunRecord | None:
    """Reads a run's record, unless any of the run's files is damaged. Weights may be deleted."""
    record = read_record(folder)
    if record is None or record.status != "ok":
        return record
    least = {"train": record.epochs - 1, "val": record.best_epoch, "test": record.best_epoch}
    splits = SPLITS[: 2 + (record.test is not None)]
    logs = all(_last_epoch(f"{folder}/{split}/{STATS}") >= (least[split] or 0) for split in splits)
    archives = [path for path in (folder / WEIGHTS, folder / PREDICTIONS) if path.exists()]
    return record if logs and all(map(zipfile.is_zipfile, archives)) else None


def _last_epoch(path: str) -> int:
    try:
        with open(path, "rb") as file:
            content = file.read()
        last = content[content.rfind(b"\n", 0, -1) + 1 :]
        return -1 if b"\0" in content else orjson.loads(last)["epoch"]
    except (FileNotFoundError, orjson.JSONDecodeError):
        return -1


def report_files(root: Path) -> list[Path]:
    """The files that the last report wrote. Others in its folder are the user's."""
    try:
        names = set(orjson.loads((root / REPORT_INDEX).read_bytes()))
    except (FileNotFoundError, orjson.JSONDecodeError):
        names = set()
    own = [p for p in (root / REPORT).glob("*/*") if f"{p.parent.name}/{p.name}" in names]
    return [*own, *(path for path in (root / PAGE, root / REPORT_INDEX) if path.exists())]


def to_json(content: object) -> bytes:
    """One line of JSON. NaN and infinity become ``null``."""
    return orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def to_json_lines(rows: Iterable[Row]) -> bytes:
    return b"".join(map(to_json, rows))


def to_yaml(config: Row) -> bytes:
    """A ``config.yaml``. Designs share most sections, and each distinct one is dumped once."""
    return b"".join(_section_to_yaml(to_json({key: config[key]})) for key in sorted(config))


@lru_cache(maxsize=4096)
def _section_to_yaml(section: bytes) -> bytes:
    return yaml.dump(orjson.loads(section), None, yaml.CSafeDumper, allow_unicode=True).encode()


def to_csv(rows: Sequence[Row]) -> bytes:
    """A table in which no text can be taken for a formula by a spreadsheet."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    lines: list[list] = [header, *([row.get(key) for key in header] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, line) for line in lines)
    return text.getvalue().encode()


def as_text(value: object) -> object:
    """Marks text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return value if _NEGATIVE.fullmatch(value) else f"'{value}"
    return None if value != value else value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value under its dotted key."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
