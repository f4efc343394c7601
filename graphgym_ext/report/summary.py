"""A study's designs and results, in a terminal."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import pandas as pd

from graphgym_ext import results
from graphgym_ext.report import findings, tables
from graphgym_ext.report.comparisons import compare
from graphgym_ext.report.study import Study
from graphgym_ext.terminal import count, print_table

_SHOWN_ROWS, _SHOWN_NAMES = 20, 8


def print_designs(designs: Sequence[results.Design]) -> None:
    """Prints the values that each alias takes."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for design in designs:
        for alias, value in design.aliases.items():
            values[alias][str(value)] = None
    if values:
        print_table(["alias", "values"], [(name, ", ".join(v)) for name, v in values.items()])


def as_text(study: Study) -> str:
    with redirect_stdout(io.StringIO()) as text:
        print_summary(study)
    return text.getvalue().strip()


def findings_frame(study: Study) -> pd.DataFrame:
    found = compare(study)
    return pd.DataFrame(tables.comparison_table(found).records if found else [])


def slower_paths(study: Study) -> list[str]:
    """Says which designs left the fastest path, and why."""
    groups: dict[tuple[str | None, str], dict[str, None]] = defaultdict(dict)
    for stored in study.designs:
        for run in stored.records:
            if run.path_reason and run.path != "stacked":
                groups[run.path, run.path_reason][stored.design.name] = None
    notes = []
    for (path, reason), names in groups.items():
        listed = ", ".join(list(names)[:_SHOWN_NAMES]) + ", ..." * (len(names) > _SHOWN_NAMES)
        why = f"the faster one failed:\n{reason.strip()}" if "\n" in reason else f"{reason}."
        designs = count(len(names), "design")
        notes.append(f"{designs} ({listed}) took the slower {path} path, as {why}")
    return notes


def print_summary(study: Study) -> None:
    """Prints each problem's best designs by validation, and how the runs ended."""
    folder, board, statuses = study.folder, study.board, Counter(study.runs["status"])
    if statuses["ok"]:
        for problem, rows in board.groupby("problem", sort=False):
            metric = next(iter(rows["metric"].dropna()), "no score")
            print(f"\n{problem}: {metric}, mean ± standard deviation, ranked by validation")
            shown = rows.head(_SHOWN_ROWS).itertuples()
            print_table(["design", "val", "test", "n", "params"], map(_row, shown), numbers=4)
            if len(rows) > _SHOWN_ROWS:
                print(f"... and {count(len(rows) - _SHOWN_ROWS, 'more design')}")
    for note in (*slower_paths(study), *findings.unlike_versions(study)):
        print(f"\n{note}")
    ordered = sorted(statuses.items(), key=lambda item: (item[0] != "ok", item[0]))
    counts = ", ".join(f"{n:,} {status}" for status, n in ordered if n)
    print(f"\nRuns: {counts}. Table: {folder / 'agg' / 'runs.csv'}")


def _row(row: Any) -> list[str]:
    absent = [f"{n} {s}" for s in ("failed", "diverged", "missing") if (n := getattr(row, s))]
    return [
        row.choices or row.design,
        _score(row.val, row.val_std),
        _score(row.test, row.test_std),
        f"{row.n}" + (f" ({', '.join(absent)})" if absent else ""),
        f"{row.params:,.0f}" if row.n else "-",
    ]


def _score(mean: float, spread: float) -> str:
    if math.isnan(mean):
        return "-"
    return f"{mean:.4f}" + ("" if math.isnan(spread) else f" ± {spread:.4f}")
