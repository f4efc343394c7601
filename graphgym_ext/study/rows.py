"""A grid's rows: from GraphGym's grid files, read as they were meant, or from dicts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphgym_ext.config.text import located, parse_yaml, read_text
from graphgym_ext.errors import InputError

_ROW = re.compile(r"(?P<key>[\w.-]+):?(?:\s+(?P<alias>[\w.-]+))?\s*(?P<values>\[.*)")
CALL = re.compile(r"\s*(?P<kind>[A-Za-z][\w-]*)\s*\((?P<ends>[^()]*)\)\s*")
_RANGE_ROW = re.compile(
    rf"(?P<key>[\w.-]+):?(?:\s+(?P<alias>[\w.-]+))?(?:\s+|\s*\[)(?P<range>{CALL.pattern})\]?\s*(#.*)?"
)
_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|[()]|(?<=[\s\]])#.*""")
_TYPOGRAPHY = str.maketrans("‘’“”\t\N{NO-BREAK SPACE}", "''\"\"  ")


@dataclass(frozen=True)
class Row:
    """A key, its short name in folders and tables, and its values, still as text."""

    key: str
    alias: str
    values: list[Any]
    where: str


Block = list[Row]


def read_grid(path: Path) -> list[Block]:
    """Returns the blocks of a grid file. A block's rows are crossed; blocks are united."""
    return parse_grid(read_text(path), str(path))


def parse_grid(text: str, name: str) -> list[Block]:
    """Returns the blocks of ``text``. ``name`` stands for it in errors."""
    blocks: list[Block] = [[]]
    for number, line in enumerate(text.translate(_TYPOGRAPHY).splitlines(), 1):
        line = line.strip()
        if not line:
            blocks.append([])
        elif not line.startswith("#"):
            row = _parse_row(line, f"{name}, line {number}")
            _refuse_repeat(row, blocks[-1])
            blocks[-1].append(row)
    if not any(blocks):
        raise InputError(f"{name} has no rows. A row reads: gnn.layers_mp l_mp [2,4]")
    return [block for block in blocks if block]


def from_dicts(dicts: Sequence[Mapping[str, Any]], named: Callable[[str, Any], Any]) -> list[Block]:
    """Returns a block for each dict from ``"key"`` or ``"key alias"`` to values."""
    blocks: list[Block] = []
    for rows in dicts:
        if not isinstance(rows, Mapping) or not rows:
            raise InputError("Rows map keys to their values, as in {'gnn.layers_mp': [2, 4]}.")
        blocks.append([])
        for head, values in rows.items():
            key, _, alias = str(head).strip().partition(" ")
            if isinstance(values, Mapping | set):
                raise InputError(f"rows: {key} takes a list. Write keys whole, as gnn.layers_mp.")
            several = isinstance(values, Iterable) and not (
                isinstance(values, str) or callable(values)
            )
            values = [named(key, value) for value in (values if several else [values])]
            if not values:
                raise InputError(f"rows: {key} has no values.")
            row = Row(key, alias.strip() or key.rpartition(".")[2], values, "rows")
            if not re.fullmatch(r"[\w.-]+", row.alias):
                raise InputError(f"rows: an alias is one word, not {row.alias!r}.")
            if any(row.alias == other.alias for other in blocks[-1]):
                raise InputError(
                    f"rows: two are called {row.alias}. Write one as '{key} my_alias'."
                )
            blocks[-1].append(row)
    return blocks


def read_aliases(path: Path) -> list[str]:
    """Returns the aliases that a ``--sample_alias`` file lists."""
    aliases = re.findall(r"[^\s,]+", re.sub(r"#.*", "", read_text(path)))
    if not aliases:
        raise InputError(f"{path} lists no aliases.")
    return list(dict.fromkeys(aliases))


def _parse_row(line: str, where: str) -> Row:
    if match := _RANGE_ROW.fullmatch(line):
        key = match["key"]
        return Row(key, match["alias"] or key.rpartition(".")[2], [match["range"].strip()], where)
    match = _ROW.fullmatch(line)
    if not match:
        raise InputError(
            f"{where}: expected a key, an alias and a list, as in `gnn.layers_mp l_mp [2,4]`, "
            f"not `{line[:80]}`."
        )
    key = match["key"]
    # Comments go, and Python's tuples become lists, except inside quotes.
    text = _QUOTED_OR_MARK.sub(
        lambda m: m[0] if m[0][0] in "'\"" else {"(": "[", ")": "]"}.get(m[0], ""), match["values"]
    )
    if comma := re.search(r"(?<![\w.'\"])\d+,0\d+(?![\w.])", text):
        raise InputError(f"{where}: write {comma[0]} with a decimal point and no separators.")
    try:
        values = parse_yaml(text)
    except InputError as error:
        raise located(f"{where}: the list", error) from None
    if not isinstance(values, list) or not values:
        raise InputError(f"{where}: {key} has no values.")
    return Row(key, match["alias"] or key.rpartition(".")[2], values, where)


def _refuse_repeat(row: Row, block: Block) -> None:
    for other in block:
        if row.key == other.key or row.alias == other.alias:
            what = row.key if row.key == other.key else f"the alias {row.alias}"
            raise InputError(
                f"{row.where}: {what} is already in this block ({other.where}). "
                "A blank line starts a new one."
            )
