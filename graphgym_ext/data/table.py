"""One of the user's tables, whose every complaint names the file and the row."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from graphgym_ext.data.text import decode
from graphgym_ext.errors import InputError, require

_SEPARATOR = r"[,;\t|]"
# Matches 1,5 and 0,250, but not 1,250, which may be a thousand and more.
_DECIMAL_COMMA = r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Table:
    """Cells under lower-case column names, indexed by their row number in the file."""

    path: Path
    cells: pd.DataFrame

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def __len__(self) -> int:
        return len(self.cells)

    def fail(self, position: int, cause: str) -> NoReturn:
        raise InputError(f"{self.path}, row {self.cells.index[position]}: {cause}")

    def refuse(self, wrong: np.ndarray | pd.Series, column: str, cause: str) -> None:
        """Reports the first ``wrong`` row, with its value in ``column``."""
        if wrong.any():
            position = int(np.argmax(wrong))
            value = self.text(column).iloc[position]
            self.fail(position, f"{column} {value!r} {cause}" if value else f"{column} is empty.")

    def text(self, column: str) -> pd.Series:
        """Returns a column as text, with "" for an empty cell."""
        return _clean(self.cells[column])

    def keys(self, column: str) -> pd.Series:
        """Returns text to compare by, in which 7.0 is 7: a spreadsheet may write either."""
        return self.text(column).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)

    def numbers(self, column: str, advice: str = "", skip: pd.Series | None = None) -> np.ndarray:
        """Returns a column of finite numbers, with NaN in the rows to ``skip``."""
        values = self.cells[column]
        if not pd.api.types.is_numeric_dtype(values):
            text = self.text(column).str.lower().replace({"true": "1", "false": "0"})
            if self.cells.attrs.get("decimal") == ",":
                text = text.mask(text.str.contains(".", regex=False)).str.replace(",", ".")
                advice = f"This file has decimal commas, so a number can hold no point. {advice}"
            values = pd.to_numeric(text, errors="coerce")
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        used = np.ones(len(self), dtype=bool) if skip is None else ~skip.to_numpy(bool)
        wrong = used & ~(np.abs(numbers) <= np.finfo(np.float32).max)
        cause = f"is not a plain, finite number (no units or thousands separators). {advice}"
        self.refuse(wrong, column, cause.strip())
        return np.where(used, numbers, np.nan)


def read_table(
    path: Path, required: tuple[str, ...], textual: Collection[str], encodings: Collection[str]
) -> Table:
    """Reads a table with the ``required`` columns. Those in ``textual`` keep their spelling."""
    try:
        if path.suffix.lower() == ".parquet":
            cells = _read_parquet(path)
        else:
            cells = _read_text(path, required, textual, encodings)
    except InputError:
        raise
    except (ValueError, LookupError, OSError, csv.Error, pd.errors.ParserWarning) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error
    for name in required:
        if name not in cells:
            raise InputError(f"{path} has no column {name!r}, only {list(cells)}.")
    return Table(path, cells)


def column_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().lower()


def _clean(values: pd.Series) -> pd.Series:
    return values.astype("string").fillna("").str.strip()


def _read_parquet(path: Path) -> pd.DataFrame:
    require("pyarrow", "parquet")
    cells = pd.read_parquet(path, dtype_backend="numpy_nullable")
    cells = cells.reset_index(drop=not any(cells.index.names))
    for name in cells.select_dtypes("string"):
        cells[name] = cells[name].str.normalize("NFC")
    return _named(path, cells, list(map(column_name, cells)), first_row=1)


def _read_text(
    path: Path, required: tuple[str, ...], textual: Collection[str], encodings: Collection[str]
) -> pd.DataFrame:
    text = io.StringIO(decode(path.read_bytes(), encodings), newline=None).read()
    text = unicodedata.normalize("NFC", text)
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, row {row}: holds a NUL character, so it is not a text table.")

    # The header is the first line that names the first required column. Titles may precede it.
    name = rf'[ "]*{required[0]}[ "]*'
    found = re.search(
        rf"^(?:{name}(?:({_SEPARATOR})|$)|.*?({_SEPARATOR}){name}(?:\2|$)).*", text, re.I | re.M
    )
    if found is None:
        raise InputError(f"{path} has no header row that names {' and '.join(required)}.")
    separator = found[1] or found[2] or ","
    header = next(csv.reader([found[0]], delimiter=separator, skipinitialspace=True))
    names = list(map(column_name, header))
    above = text.count("\n", 0, found.start()) + 1
    body = text[found.end() + 1 :]

    def parse(decimal: str) -> pd.DataFrame:
        with warnings.catch_warnings():
            # A row longer than the header would otherwise be cut short with only a warning.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            cells = pd.read_csv(
                io.StringIO("-\n" * above + body),
                sep=separator,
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
    commas = any(
        _clean(unread[name]).str.fullmatch(_DECIMAL_COMMA).any()
        for name in unread
        if name == "label" or name not in textual
    )
    return parse(",") if commas else cells


def _named(path: Path, cells: pd.DataFrame, names: list[str], first_row: int) -> pd.DataFrame:
    """Names the columns, numbers the rows, and drops the padding that exports add."""
    cells = cells.set_axis(range(len(names)), axis=1)
    cells.index = pd.RangeIndex(first_row, first_row + len(cells))
    empty = cells.isna()
    for place in cells.select_dtypes(exclude=["number", "bool"]):
        empty[place] = _clean(cells[place]) == ""
    for place, name in enumerate(names):
        if name and name in names[:place]:
            raise InputError(f"{path}: two columns are named {name!r}.")
        # A nameless first column is the row index that pandas and R write.
        if not name and place > 0 and not empty[place].all():
            raise InputError(f"{path}: column {place + 1} has values but no name.")
    kept = [place for place, name in enumerate(names) if name]
    return cells.loc[~empty[kept].all(axis=1), kept].set_axis([names[i] for i in kept], axis=1)
