"""The columns of a table that are features."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphgym_ext.data.fitting import numbers_rows
from graphgym_ext.data.names import column_name, is_id, is_label, natural
from graphgym_ext.data.table import Table
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError

MAX_CATEGORIES = 100_000

_ADVICE = (
    "If the column is no feature, list it in dataset.ignore_columns; if it holds categories, in "
    "dataset.category_columns."
)
_NAMES = ("name", "title", "url", "email")


@dataclass
class Features:
    """``[rows, columns]`` values, NaN where missing. A category is its place among its names."""

    values: Tensor
    names: list[str]
    categories: dict[int, list[str]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # Why each column is no feature.


def read_features(
    table: Table, reserved: Collection[str], reading: Reading, like: list[str] | None
) -> Features:
    """Returns the other columns, ordered by name so that any order will do. ``like`` fixes them."""
    categories = set(map(column_name, reading.category_columns))
    if reading.first_release:
        return _as_first_release(table, reserved, categories, like)
    skipped, names = {}, like
    if names is None:
        wanted = categories | set(map(column_name, reading.feature_columns))
        free = [c for c in sorted(table.cells, key=natural) if c in wanted or c not in reserved]
        skipped = {c: why for c in free if c not in wanted and (why := why_no_feature(table, c))}
        names = [column for column in free if column not in skipped]
    values, found = np.empty((len(names), len(table)), dtype=np.float32), {}
    for place, column in enumerate(names):
        if column not in table:
            raise InputError(f"{table.path} has no column {column!r}, which the model reads.")
        if column in categories:
            values[place], kinds = pd.factorize(table.loose_keys(column), sort=True)
            if len(kinds) > MAX_CATEGORIES:
                raise InputError(
                    f"{table.path}: {column} has {len(kinds):,} categories. The limit is "
                    f"{MAX_CATEGORIES:,}."
                )
            found[place] = kinds.tolist()
        else:
            values[place] = table.numbers(column, _ADVICE, table.gaps(column))
    return Features(torch.from_numpy(values).T.contiguous(), names, found, skipped)


def why_no_feature(table: Table, column: str) -> str | None:
    """Tells what a column is, if it can only name a row or give its label away."""
    if is_label(column):
        return "another label"
    if is_id(column):
        return "an id"
    values = table.cells[column][~table.gaps(column)]
    if len(values) == 0:
        return "empty"
    if pd.api.types.is_numeric_dtype(values):
        whole = len(values) == len(table) and numbers_rows(values.to_numpy(np.float64))
        return "row numbers" if whole else None
    text = table.text(column)[values.index]
    # A number with a unit, or a date, is not a name. Those are refused later.
    if text.str.match(r"(?i)\W{0,3}\d|(true|false)$").all():
        return None
    distinct = text.nunique()
    if distinct == 1 and len(text) == len(table) > 1:
        return "one value"
    numbers = pd.to_numeric(text.head(1000), errors="coerce").notna().mean()
    unique = len(text) >= 10 and distinct > 0.9 * len(text) and numbers < 0.5
    return "names" if unique or column in _NAMES else None


def _as_first_release(
    table: Table, reserved: Collection[str], categories: set[str], like: list[str] | None
) -> Features:
    """Takes every other column, with each category as a column named ``column=value``."""
    found: dict[str, np.ndarray] = {}
    for column in sorted(table.cells, key=natural):
        if column in categories:
            codes, values = pd.factorize(table.keys(column), sort=True)
            found |= {f"{column}={value}": codes == code for code, value in enumerate(values)}
        elif column not in reserved and (like is None or column in like):
            found[column] = table.numbers(column, _ADVICE).astype(np.float32)
    names = list(found) if like is None else like
    x = np.zeros((len(names), len(table)), dtype=np.float32)
    for place, name in enumerate(names):
        if name in found:
            x[place] = found[name]
        elif (column := name.split("=")[0]) not in categories or column not in table:
            raise InputError(f"{table.path} has no column {column!r}, which the model reads.")
    return Features(torch.from_numpy(x).T.contiguous(), names)
