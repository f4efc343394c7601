"""Config files: ``extends``, ``presets`` and ``lookup`` on top of GraphGym's YAML."""

from itertools import compress
from pathlib import Path
from typing import Any

from graphgym_ext.config import schema
from graphgym_ext.config.implied import MODE, REDRAW, with_implied
from graphgym_ext.config.text import located, parse_yaml, read_text
from graphgym_ext.config.tree import Config, assign
from graphgym_ext.errors import InputError

MAX_FILES = 64
ANY = "any"


def read_yaml(source: str | Path | Config) -> Config:
    """Returns the checked values that a file or a dict, and the files that it extends, set."""
    values: dict[str, Any] = {}
    presets: dict[str, Any] = {}
    lookup: list[dict[str, Any]] = []
    if isinstance(source, dict):
        layers = _with_parents(dict(source), Path("config"), (), [])
    else:
        layers = _lineage(Path(source), (), [])
    for file, mapping in layers:
        own_values, own_presets, own_lookup = split_sections(mapping, str(file))
        own_values = with_implied(own_values, values)
        if MODE in own_values and REDRAW not in own_values:
            if mapping is layers[-1][1]:
                values.pop(REDRAW, None)
            else:  # A mode that is inherited was not chosen with the user's split in mind.
                values.setdefault(REDRAW, False)
        values |= own_values
        lookup = [_without(table, own_values) for table in lookup] + own_lookup
        for group, options in own_presets.items():
            presets[group] = presets.get(group, {}) | options
    sections = {"presets": presets, "lookup": lookup}
    return assign({}, values) | {name: part for name, part in sections.items() if part}


def split_sections(
    mapping: Config, where: str
) -> tuple[dict[str, Any], dict[str, Any], list[dict[str, Any]]]:
    """Returns a config's dotted values, its presets and its lookup tables, all checked."""
    clean = schema.current().clean
    rest = dict(mapping)
    presets: dict[str, Any] = {}
    for group, options in _mapping(rest.pop("presets", None), f"{where}: presets").items():
        presets[group] = {}
        for name, values in _mapping(options, f"{where}: presets.{group}").items():
            here = f"{where}, preset {name}"
            presets[group][name] = clean(_mapping(values, here), here)
            if any(key.startswith(schema.PRESET) for key in presets[group][name]):
                raise InputError(f"{here}: a preset cannot choose another.")
    tables = rest.pop("lookup", None) or []
    lookup = [_table(table, where) for table in (tables if isinstance(tables, list) else [tables])]
    return clean(rest, where), presets, lookup


def _table(table: Any, where: str) -> dict[str, Any]:
    parts = ("match", "set", "rows")
    table = _mapping(table, f"{where}: lookup")
    if set(table) != set(parts) or not all(isinstance(table[part], list) for part in parts):
        raise InputError(f"{where}: a lookup table has three lists: match, set and rows.")
    keys = [str(key) for key in table["match"] + table["set"]]
    if any(key.startswith(schema.PRESET) for key in keys[len(table["match"]) :]):
        raise InputError(f"{where}: a lookup table cannot choose a preset.")
    rows = []
    for number, row in enumerate(table["rows"], 1):
        here = f"{where}, lookup row {number}"
        if not isinstance(row, list) or len(row) != len(keys):
            raise InputError(f"{here}: expected {len(keys)} values, for {', '.join(keys)}.")
        cells = {key: cell for key, cell in zip(keys, row, strict=True) if cell != ANY}
        cells = schema.current().clean(cells, here)
        rows.append([cells.get(key, ANY) for key in keys])
    return {**table, "rows": rows}


def _without(table: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Returns a table that no longer sets the keys which an extending file sets itself."""
    kept = [True] * len(table["match"]) + [key not in values for key in table["set"]]
    return {
        "match": table["match"],
        "set": [key for key in table["set"] if key not in values],
        "rows": [list(compress(row, kept)) for row in table["rows"]],
    }


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise InputError(f"{what} must hold `key: value` pairs.")
    return value or {}


def _lineage(
    path: Path, children: tuple[Path, ...], found: list[tuple[Path, Config]]
) -> list[tuple[Path, Config]]:
    """Appends the files that ``path`` extends to ``found``, and then ``path`` itself."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself.")
    if len(found) + len(children) >= MAX_FILES:
        raise InputError(f"{path}: a config may extend at most {MAX_FILES} files.")
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        content = parse_yaml(text)
    except InputError as error:
        raise located(path, error) from None
    if not content:
        raise InputError(f"{path} is empty.")
    return _with_parents(_mapping(content, str(path)), path, children, found)


def _with_parents(
    mapping: Config, path: Path, children: tuple[Path, ...], found: list[tuple[Path, Config]]
) -> list[tuple[Path, Config]]:
    parents = mapping.pop("extends", [])
    for parent in parents if isinstance(parents, list) else [parents]:
        _lineage(path.parent / str(parent), (*children, path.resolve()), found)
    found.append((path, mapping))
    return found
