"""From the text or the frame of a table to its cells, under the names of their roles."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from graphgym_ext.data.names import column_name, find_roles, is_label, key_roles
from graphgym_ext.data.table import Table, clean
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError

_SEPARATORS = ",;\t| "
_HEADER_LINES = 100
# Matches 1,5 and 0,250, but not 1,250, which may be a thousand and more.
_DECIMAL_COMMA = r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+(?:[eE][-+]?\d+)?"


def from_frame(path: Path, cells: pd.DataFrame, kind: str, reading: Reading) -> Table:
    cells = cells.reset_index(drop=not any(cells.index.names))
    for name in cells.select_dtypes("string"):
        cells[name] = cells[name].str.normalize("NFC")
    names = list(map(column_name, cells))
    if (roles := find_roles(kind, names, reading)) is None:
        raise _no_header(path, kind, names)
    return _with_roles(path, _named(path, cells, names, first_row=1), roles)


def find_header(text: str, kind: str, reading: Reading) -> tuple[int, str, list[str]] | None:
    """Returns the header's line, counted from 1, its separator and its names."""
    found = [
        (list(roles) != list(roles.values()), number, separator, names)
        for number, line in _first_lines(text)
        for separator in _SEPARATORS[: None if kind == "edges" else -1]
        for names in [_names(line, separator)]
        if (roles := find_roles(kind, names, reading))
        and (len(names) > 1 or separator == ",")
        # A word in a row of data is no header.
        and (set(key_roles(kind)) <= set(names) or not _follows_rows(text, number, separator))
    ]
    return min(found, key=lambda one: one[:2])[1:] if found else None


def from_text(path: Path, text: str, kind: str, reading: Reading) -> Table:
    text = unicodedata.normalize("NFC", io.StringIO(text, newline=None).read())
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, row {row}: holds a NUL character, so it is not a text table.")
    header = find_header(text, kind, reading)
    above, separator, names = header or _bare_edges(path, text, kind, reading)
    roles = find_roles(kind, names, reading) or {}
    body = "".join(text.split("\n", above)[above:])
    listed = (*reading.category_columns, *reading.label_columns, reading.column("group"))
    textual = {*roles, "label", "split", *map(column_name, listed)}
    textual -= {name for name, role in roles.items() if role == "weight"}

    def parse(decimal: str) -> pd.DataFrame:
        with warnings.catch_warnings():
            # A row longer than the header would otherwise be cut short with only a warning.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            cells = pd.read_csv(
                io.StringIO("-\n" * above + body),
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                skiprows=above,
                names=range(len(names)),
                index_col=False,
                dtype={i: "string" for i, name in enumerate(names) if name in textual},
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        cells = _named(path, cells, names, first_row=above + 1)
        cells.attrs["decimal"] = decimal
        return cells

    cells = parse(".")
    unread = cells.select_dtypes(exclude=["number", "bool"])
    labels = set(map(column_name, reading.label_columns))
    if any(
        clean(unread[name]).str.fullmatch(_DECIMAL_COMMA).any()
        for name in unread
        if name not in textual or name in labels or is_label(name)
    ):
        cells = parse(",")
    if len(cells) and cells.iloc[:, -1].isna().any() and not reading.first_release:
        _refuse_short_rows(path, body, separator, names, cells, above)
    cells.attrs["headed"] = header is not None
    return _with_roles(path, cells, roles)


def _first_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = islice(re.finditer(r"(.*)\n?", text), _HEADER_LINES)
    return ((number, line[1]) for number, line in enumerate(lines, 1) if line[1].strip())


def _names(line: str, separator: str) -> list[str]:
    line = re.sub(r"^[#%]+\s+(?=\w)", "", line)
    line = " ".join(line.split()) if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A title or a row that is far too long for a header.
        return []
    return list(map(column_name, cells))


def _follows_rows(text: str, number: int, separator: str) -> bool:
    *above, own = (
        sum(map(bool, _names(line, separator)))
        for n, line in _first_lines(text)
        if n == number or (n < number and line[0] not in "#%")
    )
    return own in above


def _bare_edges(path: Path, text: str, kind: str, reading: Reading) -> tuple[int, str, list[str]]:
    """Names the columns of an edge list that has no header."""
    number, line = next((n for n in _first_lines(text) if n[1][0] not in "#%"), (1, ""))
    separator = next((mark for mark in "\t;|, " if mark in line), ",")
    first = _names(line, separator)
    if kind != "edges" or len(first) < 2:
        raise _no_header(path, kind, first)
    names = ["source", "target", *(f"column{place + 1}" for place in range(2, len(first)))]
    # A third column of numbers is by custom a weight, unless it holds Unix times.
    number_or_gap = r"(?!\d{9}|\d{4}-)[-+\d.,]*(e[-+]?\d+)?|nan?|n/a"
    if len(first) > 2 and not any(first[3:]) and re.fullmatch(number_or_gap, first[2]):
        named = {column_name(name) for _, name in reading.named}
        names[2] = names[2] if names[2] in named else "weight"
    return number - 1, separator, names


def _no_header(path: Path, kind: str, first: list[str]) -> InputError:
    roles = key_roles(kind)
    keys = " and ".join(f"dataset.{role}_column" for role in roles)
    return InputError(
        f"{path} has no header row that names {' and '.join(roles)}; it starts with {first[:12]}. "
        f"Set {keys} to your own names."
    )


def _refuse_short_rows(
    path: Path, body: str, separator: str, names: list[str], cells: pd.DataFrame, above: int
) -> None:
    """A row that stops before a feature has been cut off. It is not a row with gaps."""
    needed = max(
        (i + 1 for i, name in enumerate(names) if name and name != "split" and not is_label(name)),
        default=0,
    )
    rows = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(rows, above + 1):
        if len(row) < needed and number in cells.index:
            raise InputError(f"{path}, row {number}: ends before {names[len(row)]!r}.")


def _with_roles(path: Path, cells: pd.DataFrame, roles: dict[str, str]) -> Table:
    displaced = {role: f"other {role}" for role in roles.values() if role not in roles}
    spelt = {role: name for name, role in roles.items()}
    return Table(path, cells.rename(columns=displaced | roles), spelt)


def _named(path: Path, cells: pd.DataFrame, names: list[str], first_row: int) -> pd.DataFrame:
    """Names the columns, numbers the rows, and drops the padding that exports add."""
    cells = cells.set_axis(range(len(names)), axis=1)
    cells.index = pd.RangeIndex(first_row, first_row + len(cells))
    empty = cells.isna()
    for place in cells.select_dtypes(exclude=["number", "bool"]):
        empty[place] = clean(cells[place]) == ""
    for place, name in enumerate(names):
        if name and name in names[:place]:
            raise InputError(f"{path}: two columns are named {name!r}.")
        # A nameless first column is the row index that pandas and R write.
        if not name and place > 0 and not empty[place].all():
            raise InputError(f"{path}: column {place + 1} has values but no name.")
    kept = [place for place, name in enumerate(names) if name]
    return cells.loc[~empty[kept].all(axis=1), kept].set_axis([names[i] for i in kept], axis=1)
