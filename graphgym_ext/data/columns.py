"""What the columns of the user's tables mean: features, labels and splits."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphgym_ext.data.corpus import PARTS, UNUSED
from graphgym_ext.data.table import Table
from graphgym_ext.errors import InputError

MAX_CATEGORIES = 10_000

_PART_NAMES = {"": UNUSED, "train": 0, "training": 0, "test": 2, "testing": 2}
_PART_NAMES |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)
_MISSING_MARKS = ("na", "n/a", "#n/a", "nan", "null", "?")
_FEATURE_ADVICE = (
    "If the column is no feature, list it in dataset.ignore_columns; if it holds categories, in "
    "dataset.category_columns."
)


def natural(text: str) -> list[str | int]:
    """Sorts f2 before f10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def label_columns(table: Table) -> list[str]:
    return sorted((c for c in table.cells if re.fullmatch(r"label([\W_\d].*)?", c)), key=natural)


def read_features(
    table: Table, reserved: Collection[str], categories: Collection[str], like: list[str] | None
) -> tuple[Tensor, list[str]]:
    """Returns the other columns and their names, ordered by name so that any order will do.

    A column of categories becomes one ``column=value`` each. ``like`` fixes the names.
    """
    found: dict[str, np.ndarray] = {}
    for column in sorted(table.cells, key=natural):
        if column in categories:
            codes, values = pd.factorize(table.keys(column), sort=True)
            if len(values) > MAX_CATEGORIES:
                raise InputError(f"{table.path}: {column} has over {MAX_CATEGORIES:,} categories.")
            found |= {f"{column}={value}": codes == code for code, value in enumerate(values)}
        elif column not in reserved and (like is None or column in like):
            found[column] = table.numbers(column, _FEATURE_ADVICE).astype(np.float32)
    names = list(found) if like is None else like
    x = np.zeros((len(names), len(table)), dtype=np.float32)
    for place, name in enumerate(names):
        if name in found:
            x[place] = found[name]
        elif (column := name.split("=")[0]) not in categories or column not in table:
            raise InputError(f"{table.path} has no column {column!r}, which the model reads.")
    return torch.from_numpy(x).T.contiguous(), names


@dataclass(frozen=True)
class Labels:
    """``y``, the name of each class or column, and the ``Corpus.parts`` of a ``split`` column."""

    y: Tensor
    names: list[str]
    parts: Tensor | None


def read_labels(table: Table, regression: bool, missing: str) -> Labels:
    """Reads ``label``, or several ``label_<name>``. ``missing`` is ``dataset.missing_label``."""
    columns = label_columns(table)
    if "label" in columns and len(columns) > 1:
        raise InputError(
            f"{table.path} has both 'label' and {columns[1]!r}. List the one that is not to be "
            "predicted in dataset.ignore_columns."
        )
    if regression or columns != ["label"]:
        values = []
        for column in columns:
            text = table.text(column)
            skip = text.isin(["", missing]) | text.str.lower().isin(_MISSING_MARKS)
            values.append(table.numbers(column, skip=skip))
            if not regression:
                table.refuse(~(np.isin(values[-1], (0, 1)) | skip), column, "is not 0, 1 or empty.")
        y = torch.from_numpy(np.stack(values, axis=1))
        known = ~y.isnan().all(1)
        names = [re.sub(r"^label[\W_]+(?=.)", "", column) for column in columns]
        if len(columns) == 1 and not regression:
            names = ["0", "1"]
    else:
        y, names = _classes(table, missing)
        known = y >= 0
    if not known.any():
        raise InputError(f"{table.path}: no row has a label.")
    return Labels(y, names, _parts(table, known) if "split" in table else None)


def _classes(table: Table, missing: str) -> tuple[Tensor, list[str]]:
    keys = table.keys("label")
    marked = keys.str.lower().isin(_MISSING_MARKS)
    numbers = pd.to_numeric(keys.str.replace(",", ".").mask(marked), errors="coerce").astype(float)
    numeric = (numbers.notna() | marked | keys.isin(["", missing])).all()
    if missing != "auto":
        keys = keys.mask(keys == missing, "")
    elif numeric:
        keys = keys.mask(marked, "")
        marked = (numbers == -1) & (numbers.min() == -1) & (numbers == 0).any()
    if missing == "auto":
        cause = "may be a class or a missing label. Set dataset.missing_label to it, or to empty."
        table.refuse(marked, "label", cause)
    if numeric:
        cause = "is not a class. To predict numbers, set dataset.task_type to regression."
        table.refuse((numbers % 1 > 0) & (keys != ""), "label", cause)

    first = pd.DataFrame({"key": keys, "name": table.text("label"), "number": numbers})
    first = first[keys != ""].drop_duplicates("key")
    loose = first.key.str.normalize("NFKC").str.casefold().str.rstrip(".")
    twin = loose.duplicated() & (first.key.str.len() > 2)
    cause = "differs from an earlier class only as a slip would. Spell both alike, or rename one."
    table.refuse(keys.isin(first.key[twin]), "label", cause)
    first = first.sort_values("number" if numeric else "key")
    return torch.tensor(pd.Index(first.key).get_indexer(keys)), first.name.tolist()


def _parts(table: Table, known: Tensor) -> Tensor:
    codes = table.text("split").str.lower().map(_PART_NAMES)
    table.refuse(codes.isna(), "split", "is not train, val, test or empty.")
    parts = torch.tensor(codes.to_numpy(np.int8))
    for code, name in enumerate(PARTS):
        if not (known & (parts == code)).any():
            rows = table.cells.index
            raise InputError(
                f"{table.path}, rows {rows[0]} to {rows[-1]}: the {name} split is empty, as no "
                f"labelled row has split {name!r}. Mark some, or list 'split' in "
                "dataset.ignore_columns to have splits drawn."
            )
    return parts[None]
