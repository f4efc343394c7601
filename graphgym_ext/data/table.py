"""One of the user's tables, whose every complaint names the file and the row."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from graphgym_ext.errors import InputError

MISSING_MARKS = ("na", "n/a", "#n/a", "nan", "null", "?")


@dataclass(frozen=True)
class Table:
    """Cells under lower-case column names, indexed by their row number in the file."""

    path: Path
    cells: pd.DataFrame
    spelt: dict[str, str] = field(default_factory=dict)  # The user's name for a role's column.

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
            value, name = self.text(column).iloc[position], self.spelt.get(column, column)
            self.fail(position, f"{name} {value!r} {cause}" if value else f"{name} is empty.")

    def rows(self, which: np.ndarray | pd.Series) -> "Table":
        return replace(self, cells=self.cells.iloc[np.asarray(which)])

    def without(self, columns: Iterable[str]) -> "Table":
        return replace(self, cells=self.cells.drop(columns=list(columns), errors="ignore"))

    def gaps(self, column: str) -> pd.Series:
        """Tells which cells are empty, or say that they are."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            return self.cells[column].isna()
        return self.text(column).str.lower().isin(("", *MISSING_MARKS))

    def text(self, column: str) -> pd.Series:
        """Returns a column as text, with "" for an empty cell."""
        return clean(self.cells[column])

    def keys(self, column: str) -> pd.Series:
        """Returns text to compare by, in which 7.0 is 7: a spreadsheet may write either."""
        return self.text(column).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)

    def loose_keys(self, column: str) -> pd.Series:
        """Returns keys that are equal where words differ only by case or a last full stop."""
        codes, keys = pd.factorize(self.keys(column))
        loose = keys.str.normalize("NFKC").str.casefold().str.rstrip(".")
        return pd.Series(loose.where(keys.str.len() > 2, keys)[codes], self.cells.index)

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


def clean(values: pd.Series) -> pd.Series:
    return values.astype("string").fillna("").str.strip()
