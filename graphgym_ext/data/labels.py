"""The columns of a table that say what is predicted, and how its rows are split."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphgym_ext.data.convert import parts_from_masks
from graphgym_ext.data.corpus import PARTS, UNUSED
from graphgym_ext.data.names import PART_NAMES, column_name, is_label, natural, split_part
from graphgym_ext.data.table import MISSING_MARKS, Table
from graphgym_ext.data.task import refuse_names
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, suggest

_FLAGS = {"": 0, "0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


@dataclass(frozen=True)
class Labels:
    """``y``, the name of each class or column, and which rows have a label."""

    y: Tensor
    names: list[str]
    known: Tensor


def label_columns(table: Table, reading: Reading) -> list[str]:
    named = list(map(column_name, reading.label_columns))
    for name in named:
        if name not in table:
            raise InputError(f"{table.path} has no column {name!r}. {suggest(name, table.cells)}")
    columns = named or sorted(filter(is_label, table.cells), key=natural)
    if "label" in columns and len(columns) > 1 and not named:
        raise InputError(
            f"{table.path} has both 'label' and {columns[1]!r}. List the one that is to be "
            "predicted in dataset.label_columns."
        )
    return columns


def read_labels(table: Table, columns: list[str], reading: Reading) -> Labels:
    """Reads one column of classes, or any number of targets or of 0/1 labels."""
    flags = len(columns) > 1 or (is_label(columns[0]) and columns != ["label"])
    if reading.regression or flags:
        values = []
        for column in columns:
            skip = table.gaps(column) | (table.text(column) == reading.missing_label)
            values.append(table.numbers(column, skip=skip))
            if not reading.regression:
                cause = "is not 0, 1 or empty. For numbers, set dataset.task_type to regression."
                table.refuse(~(np.isin(values[-1], (0, 1)) | skip), column, cause)
        y = torch.from_numpy(np.stack(values, axis=1))
        known = ~y.isnan().all(1)
        names = [re.sub(r"^label[\W_]+(?=.)", "", column) for column in columns]
        if len(columns) == 1 and not reading.regression:
            names = ["0", "1"]
    else:
        y, names = _classes(table, columns[0], reading.missing_label)
        known = y >= 0
        if not reading.first_release:
            refuse_names(f"{table.path}: {columns[0]} has", len(names), int(known.sum()))
    if not known.any():
        raise InputError(f"{table.path}: no row has a label.")
    return Labels(y, names, known)


def _classes(table: Table, column: str, missing: str) -> tuple[Tensor, list[str]]:
    keys = table.keys(column)
    marked = keys.str.lower().isin(MISSING_MARKS)
    numbers = pd.to_numeric(keys.str.replace(",", ".").mask(marked), errors="coerce").astype(float)
    numeric = (numbers.notna() | marked | keys.isin(["", missing])).all()
    if missing != "auto":
        keys = keys.mask(keys == missing, "")
    elif numeric:
        keys = keys.mask(marked, "")
        marked = (numbers == -1) & (numbers.min() == -1) & (numbers == 0).any()
    if missing == "auto":
        cause = "may be a class or a missing label. Set dataset.missing_label to it, or to empty."
        table.refuse(marked, column, cause)
    if numeric:
        cause = "is not a class. To predict numbers, set dataset.task_type to regression."
        table.refuse((numbers % 1 > 0) & (keys != ""), column, cause)

    first = pd.DataFrame({"key": keys, "name": table.text(column), "number": numbers})
    first = first[keys != ""].drop_duplicates("key")
    twin = table.loose_keys(column)[first.index].duplicated()
    cause = "differs from an earlier class only as a slip would. Spell both alike, or rename one."
    table.refuse(keys.isin(first.key[twin]), column, cause)
    first = first.sort_values("number" if numeric else "key")
    return torch.tensor(pd.Index(first.key).get_indexer(keys)), first.name.tolist()


def split_columns(table: Table, reading: Reading) -> list[str]:
    """Returns the column that names each row's part, or else those that each flag one part."""
    if "split" in table or reading.first_release:
        return ["split"] * ("split" in table)
    listed = (*reading.feature_columns, *reading.category_columns, *reading.label_columns)
    free = table.without(map(column_name, listed))
    for column in free.cells.select_dtypes(exclude=["number", "bool"]):
        values = set(table.text(column).str.lower().unique()) - {""}
        if values <= PART_NAMES.keys() and 0 in map(PART_NAMES.get, values):
            return [column]
    flags = [c for c in free.cells if split_part(c) and _flags(table, c).notna().all()]
    # A lone `valid` is more likely a feature.
    return flags if any(split_part(c) != "val" or "mask" in c for c in flags) else []


def read_parts(table: Table, columns: list[str], known: Tensor) -> Tensor | None:
    """Returns the ``Corpus.parts`` that the split columns give."""
    if not columns:
        return None
    named = [part for column in columns if (part := split_part(column))]
    if named and _flags(table, columns[0]).notna().all():
        if len(set(named)) < len(named):
            raise InputError(f"{table.path}: two of {columns} flag the same part. Ignore one.")
        masks = [_flags(table, column).to_numpy(bool) for column in columns]
        table.refuse(sum(masks) > 1, columns[0], f"is in two parts, by {columns}.")  # type: ignore[arg-type]
        parts = parts_from_masks(dict(zip(named, map(torch.tensor, masks), strict=True)))
    else:
        codes = table.text(columns[0]).str.lower().map(PART_NAMES | {"": UNUSED})
        table.refuse(codes.isna(), columns[0], "is not train, val, test or empty.")
        parts, named = torch.tensor(codes.to_numpy(np.int8))[None], list(PARTS)
    for name in named:
        if not (known & (parts == PARTS.index(name))).any():
            rows = table.cells.index
            raise InputError(
                f"{table.path}, rows {rows[0]} to {rows[-1]}: the {name} split is empty, as no "
                f"labelled row is in it. Mark some, or list {columns} in dataset.ignore_columns to "
                "have splits drawn."
            )
    return parts


def _flags(table: Table, column: str) -> pd.Series:
    return table.keys(column).str.lower().map(_FLAGS)


def read_times(table: Table, column: str) -> Tensor:
    """Reads numbers or ISO dates. Rows without one get NaN."""
    gaps, text = table.gaps(column), table.text(column)
    if pd.api.types.is_numeric_dtype(table.cells[column]):
        return torch.tensor(table.numbers(column, skip=gaps))
    dates = pd.to_datetime(text.mask(gaps), format="ISO8601", utc=True, errors="coerce")
    table.refuse(dates.isna() & ~gaps, column, "is neither a number nor a date such as 2024-05-31.")
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return torch.tensor(seconds.to_numpy(np.float64, na_value=np.nan))


def read_groups(table: Table, column: str, known: Tensor) -> Tensor:
    keys = table.loose_keys(column)
    table.refuse((keys == "").to_numpy(bool) & known.numpy(), column, "")
    return torch.tensor(pd.factorize(keys, sort=True)[0])
