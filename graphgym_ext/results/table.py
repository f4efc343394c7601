"""The tidy table, with one row a run, and the leaderboard made from it."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from graphgym_ext.results.layout import Row
from graphgym_ext.results.problems import choice_aliases, labelled_items, problem_names
from graphgym_ext.results.read import StoredDesign, read_folder
from graphgym_ext.results.record import RunRecord

if TYPE_CHECKING:
    import pandas as pd

STATUSES = ("failed", "diverged", "missing")
_FIRST = (
    *("dataset", "seed", "split_index", "status", "metric", "best_epoch"),
    *("val", "test", "params", "time_s"),
)
_LAST = ("repeat", "higher_is_better", "split_scheme", "device", "path", "error", "id")
_SIZES = ("n_train", "n_val", "n_test")
_ITEMS = ("n_items", "item_se", "constant")
_TAKEN = {"design", "problem", "choices", "split_id", *_FIRST, *_LAST, *_SIZES, *_ITEMS}


def alias_column(alias: str) -> str:
    """An alias named like one of the fixed columns gets a prefix."""
    return f"grid_{alias}" if alias in _TAKEN else alias


def run_rows(designs: list[StoredDesign]) -> list[Row]:
    """One row for every planned run. Only runs that ended well have scores."""
    problems = problem_names(designs)
    aliases = dict.fromkeys(alias for stored in designs for alias in stored.design.aliases)
    if all(_names_its_dataset(stored) for stored in designs):
        aliases.pop("dataset", None)
    rows = []
    for stored, problem, label in zip(designs, problems, _labels(designs, problems), strict=True):
        values = {alias_column(a): _scalar(stored.values, a) for a in aliases}
        for record in stored.records:
            row = {"design": stored.design.name} | {key: getattr(record, key) for key in _FIRST}
            if record.status != "ok":
                row["val"] = row["test"] = None
            row |= values | {"problem": problem, "choices": label, "split_id": _split_id(record)}
            row |= zip(_SIZES, record.split_sizes or (None,) * 3, strict=True)
            row |= {key: getattr(record, key) for key in _LAST}
            figures = (labelled_items(record), record.item_se, record.constant)
            rows.append(row | dict(zip(_ITEMS, figures, strict=True)))
    return rows


def _names_its_dataset(stored: StoredDesign) -> bool:
    dataset = stored.records[0].dataset
    return str(stored.design.aliases.get("dataset", dataset)).lower() == dataset.lower()


def _scalar(aliases: Row, alias: str) -> object:
    """Lists and ``None`` become text, so that an empty cell means that a design has no value."""
    if alias not in aliases:
        return None
    return aliases[alias] if isinstance(aliases[alias], int | float) else str(aliases[alias])


def _labels(designs: list[StoredDesign], problems: list[str]) -> list[str]:
    """Short names, from the choices that vary within a problem. They are equal across problems."""
    choices = choice_aliases(designs)
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for stored, problem in zip(designs, problems, strict=True):
        for alias in choices:
            seen[problem, alias].add(repr(_scalar(stored.values, alias)))
    varied = {alias for (_, alias), values in seen.items() if len(values) > 1}
    labels = []
    for stored in designs:
        aliases = stored.design.aliases
        label = " ".join(f"{a}={aliases[a]}" for a in choices if a in varied and a in aliases)
        labels.append(label or ("base" if aliases else stored.design.name))
    return labels


def _split_id(record: RunRecord) -> int | None:
    """Equal for the runs of a problem that share their training, validation and test data."""
    pinned = record.config.get("dataset", {}).get("split_index", -1)
    if record.split_scheme is None:
        return None
    if record.split_scheme == "fixed":
        return record.split_index or 0
    if record.split_scheme == "resampled":  # Drawn with the seed base + index.
        return record.seed - record.repeat + pinned if pinned >= 0 else record.seed
    return record.split_index if pinned >= 0 or record.split_scheme == "multiple" else record.repeat


def to_frame(designs: list[StoredDesign]) -> "pd.DataFrame":
    import pandas as pd

    rows = run_rows(designs)
    runs = pd.DataFrame(rows)
    for column in runs.columns.difference(list(_TAKEN)):
        if runs[column].isna().any():  # Or a sub-grid's 2 would become 2.0.
            runs[column] = pd.Series([row[column] for row in rows], dtype=object)
    numbers = ["val", "test", "time_s", "params", "split_id", *_SIZES, *_ITEMS]
    return runs.astype(dict.fromkeys(numbers, float))


def load(folder: str | Path) -> "pd.DataFrame":
    """Returns one row a run, as in ``agg/runs.csv``, but read from the runs themselves.

    It also reads a grid that is still running, and stock GraphGym's results.
    """
    return to_frame(read_folder(Path(folder)))


def leaderboard(runs: "pd.DataFrame") -> "pd.DataFrame":
    """Returns one row a design from :func:`load`'s table, ranked on validation within each problem.

    A design with runs that did not end well ranks after the complete ones, since the runs that it
    lacks may be the hard ones. ``test_ci`` is half the width of the mean's 95% interval.
    """
    from graphgym_ext.results.uncertainty import half_width, overlap, units

    keys = ["problem", "choices"]
    runs = runs.drop_duplicates([*keys, "id"])  # A random search may draw one design twice.
    runs = runs.assign(**{status: runs["status"] == status for status in STATUSES})
    board = runs.groupby(keys, sort=False).agg(
        design=("design", "first"),
        dataset=("dataset", "first"),
        val=("val", "mean"),
        val_std=("val", "std"),
        test=("test", "mean"),
        test_std=("test", "std"),
        n=("val", "count"),
        **{status: (status, "sum") for status in STATUSES},
        params=("params", "max"),
        time_s=("time_s", "mean"),
        item_se=("item_se", "mean"),
    )
    ok = runs[runs["status"] == "ok"]
    scores = ok.assign(unit=units(ok)).groupby([*keys, "unit"])["test"].mean().groupby(keys)
    board = board.join(scores.agg(spread="std", units="count")).reset_index()
    problem = board["problem"]
    shared, own = problem.map(overlap(ok)).astype(float), board.pop("item_se") ** 2
    board["test_ci"] = half_width(board.pop("spread"), board.pop("units"), shared, own)
    facts = ok.groupby("problem")[["metric", "higher_is_better"]].first()
    board = board.join(facts, on="problem")

    sign = board["higher_is_better"].map({True: -1.0, False: 1.0})
    order = board.assign(
        problem=problem.factorize()[0],
        lacking=board[list(STATUSES)].sum(axis=1) > 0,
        val=board["val"] * sign,
    ).sort_values(["problem", "lacking", "val"], kind="stable")
    board = board.loc[order.index].reset_index(drop=True)
    board.insert(2, "rank", board.groupby("problem").cumcount() + 1)
    return board
