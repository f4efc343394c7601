"""A study's designs and results, in a terminal."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphgym_ext import results
from graphgym_ext.terminal import count, print_table

_SHOWN_ROWS = 20


def print_designs(designs: Sequence[results.Design]) -> None:
    """Prints the values that each alias takes."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for design in designs:
        for alias, value in design.aliases.items():
            values[alias][str(value)] = None
    if values:
        print_table(["alias", "values"], [(name, ", ".join(v)) for name, v in values.items()])


def print_summary(folder: Path, statuses: Counter[str]) -> None:
    """Prints each problem's best designs by validation, and how the runs ended."""
    if statuses["ok"]:
        board = results.leaderboard(results.load(folder))
        for problem, rows in board.groupby("problem", sort=False):
            metric = next(iter(rows["metric"].dropna()), "no score")
            print(f"\n{problem}: {metric}, mean ± standard deviation, ranked by validation")
            shown = rows.head(_SHOWN_ROWS).itertuples()
            print_table(["design", "val", "test", "n", "params"], map(_row, shown), numbers=4)
            if len(rows) > _SHOWN_ROWS:
                print(f"... and {count(len(rows) - _SHOWN_ROWS, 'more design')}")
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
