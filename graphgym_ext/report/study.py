"""A results folder as the statistics need it: for each problem, designs by repeats."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from graphgym_ext import metrics
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.results import leaderboard, uncertainty
from graphgym_ext.results.combine import read_folders
from graphgym_ext.results.problems import choice_aliases, labelled_items
from graphgym_ext.results.read import StoredDesign
from graphgym_ext.results.record import RunRecord
from graphgym_ext.results.table import to_frame
from graphgym_ext.results.uncertainty import Estimate

Folders = str | Path | Sequence[str | Path]
Chosen = np.ndarray | None  # A design for each repeat, or None if none has a score.
UNSET = "default"  # The value of a choice in a sub-grid that does not sweep it.


def mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the values that are there, and NaN where none is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def mean_by(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """:func:`mean` of the rows in each of ``count`` groups."""
    total, present = np.zeros((2, count, *values.shape[1:]))
    np.add.at(total, groups, np.nan_to_num(values))
    np.add.at(present, groups, np.isfinite(values))
    with np.errstate(invalid="ignore"):
        return total / present


def as_number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


@dataclass
class Problem:
    """The designs that ran on one dataset, task and kind of split.

    ``val`` and ``test`` are [designs, repeats], in percent for metrics that are fractions, with NaN
    for a run that did not end well. Without a test split, ``test`` repeats ``val``.
    """

    name: str
    metric: str
    sign: int  # 1 if higher is better, and otherwise -1.
    scale: int
    tested: bool
    scheme: str
    overlap: float
    labels: list[str]
    stored: list[list[StoredDesign]]  # A design whose seed or fold is swept has several folders.
    values: dict[str, np.ndarray]  # For each choice that varies here, each design's value.
    swept: dict[str, np.ndarray]  # For each choice, whether the design's own sub-grid sets it.
    val: np.ndarray
    test: np.ndarray
    unit: np.ndarray  # For each repeat, the observation (seed or split) that it belongs to.
    lost: np.ndarray  # For each design, how many of its runs did not end well.
    runs: np.ndarray  # [designs, repeats]: each run with its stored design, or None.
    constant: np.ndarray  # For each repeat, what a constant predictor scores, or NaN.
    checked: dict[bytes, list[str]] = field(default_factory=dict, repr=False)
    without_prototypes: set[Path] = field(default_factory=set, repr=False)

    @property
    def all(self) -> np.ndarray:
        return np.arange(len(self.labels))

    @property
    def bounds(self) -> tuple[float, float]:
        """The scores that are possible."""
        if self.scale == 100:
            return 0, 100
        return 0 if self.metric in metrics.ERRORS else -math.inf, math.inf

    @cached_property
    def has_items(self) -> bool:
        return all(run[1].item_se is not None for run in self.runs.flat if run)

    @property
    def retested(self) -> bool:
        """Whether there are more folds than it takes to test each item once."""
        return self.unit.max() + 1 > round(1 + 1 / self.overlap)

    @property
    def several_splits(self) -> bool:
        return self.scheme != "fixed"

    @property
    def unit_name(self) -> str:
        return {"fixed": "seed", "kfold": "fold"}.get(self.scheme, "split")

    @property
    def axis(self) -> str:
        return f"{self.metric} (%)" if self.scale == 100 else self.metric

    @property
    def reported(self) -> str:
        return "test" if self.tested else "validation"

    @cached_property
    def digits(self) -> int:
        """Decimal places that show four significant figures of a typical score."""
        typical = np.nanmedian(np.abs(self.val))
        return 2 if self.scale == 100 or not typical else max(0, 3 - math.floor(np.log10(typical)))

    @cached_property
    def tie(self) -> float:
        """Scores closer than this are equal: they were computed in single precision."""
        return 1e-6 * float(np.nanmedian(np.abs(self.val))) or 1e-12

    def ranking_scores(self) -> np.ndarray:
        """Each design's mean validation score, with higher better and with ties exactly equal."""
        return (self.sign * mean(self.val) / self.tie).round(-1)

    def settings(self, choices: list[str]) -> np.ndarray:
        """Numbers the designs, so that those which agree on ``choices`` share a number."""
        codes = np.zeros(len(self.labels), int)
        for choice in choices:
            column, values = pd.factorize(self.values[choice])
            codes = pd.factorize(codes * len(values) + column)[0]
        return codes

    @cached_property
    def concerned(self) -> dict[str, np.ndarray]:
        """For each choice, the designs that say something about it.

        Those are the designs of the sub-grids that sweep it, and any that differ from one of them
        in nothing else, such as the full model beside its ablations.
        """
        concerned = {}
        for choice, column in self.values.items():
            codes = self.settings([other for other in self.values if other != choice])
            designs = np.flatnonzero(np.isin(codes, codes[self.swept[choice]]))
            if len(set(column[designs])) > 1:
                concerned[choice] = designs
        return concerned

    def by_unit(self, scores: np.ndarray) -> np.ndarray:
        """Averages the last axis from repeats to observations."""
        return mean_by(scores.T, self.unit, self.unit.max() + 1).T

    def mean(self, scores: np.ndarray) -> float:
        """The mean over observations of one score a repeat."""
        return float(mean(self.by_unit(scores)))

    def estimate(self, *sides: Chosen) -> tuple[Estimate, bool]:
        """One side's mean score, or the first's minus the second's, and whether items count."""
        signs = (1, -1)[: len(sides)]
        scores = np.sum([s * self.pick(side) for s, side in zip(signs, sides, strict=True)], 0)
        observed = self.by_unit(scores)
        units = np.flatnonzero(np.isfinite(observed))
        influences, regions = [], []
        for unit in units:
            repeats = np.flatnonzero((self.unit == unit) & np.isfinite(scores))
            terms = []
            for (sign, side), repeat in product(zip(signs, sides, strict=True), repeats):
                stored, run = self.runs[side[repeat], repeat]  # type: ignore[index]
                if (kept := stored.influence(run)) is None:
                    return uncertainty.from_scores(observed[units], self.overlap), False
                terms.append((sign * self.scale / len(repeats), kept[0]))
                regions.append((kept[0][0], kept[1]))
            influences.append(uncertainty.combine(terms))
        influences = uncertainty.by_region(influences, regions)
        return uncertainty.from_items(observed[units], influences, self.trained_share), True

    @cached_property
    def trained_share(self) -> float:
        """The share of the items that a run trains on, if other runs may test them."""
        run = next(run for _, run in filter(None, self.runs.flat))
        return run.split_sizes[0] / labelled_items(run) if self.several_splits else 0.0

    def best(self, designs: np.ndarray) -> int | None:
        """The first of these designs on the leaderboard."""
        scores = self.sign * mean(self.val[designs])
        if np.isnan(scores).all():
            return None
        return designs[np.lexsort((-scores, self.lost[designs] > 0, np.isnan(scores)))[0]]

    def chosen(self, designs: np.ndarray) -> Chosen:
        """The design that validation chooses among these in each repeat.

        With several splits, each chooses by its own validation part. The mean over splits would
        leak, since one split's validation data are another's test data.
        """
        best = self.best(designs)
        if best is None or not self.several_splits:
            return None if best is None else np.full(len(self.unit), best)
        scores = np.nan_to_num(self.sign * self.by_unit(self.val[designs]), nan=-np.inf)
        return designs[scores.argmax(0)][self.unit]

    def pick(self, chosen: Chosen) -> np.ndarray:
        """Each repeat's test score for its chosen design."""
        repeats = np.arange(len(self.unit))
        return np.full(len(repeats), np.nan) if chosen is None else self.test[chosen, repeats]

    def tuned(self, designs: np.ndarray) -> np.ndarray:
        return self.pick(self.chosen(designs))

    def runs_of(self, chosen: np.ndarray) -> list[tuple[StoredDesign, RunRecord]]:
        return list(filter(None, self.runs[chosen, np.arange(len(chosen))]))


class Study:
    """Everything in some results folders. ``choices`` lists each choice's values in grid order."""

    def __init__(self, folder: Folders, metric: str = "auto") -> None:
        folders = [Path(folder)] if isinstance(folder, str | Path) else list(map(Path, folder))
        self.folder = folders[0] if len(folders) == 1 else folders[0].resolve().parent / "combined"
        self.designs, self.notes = read_folders(folders, metric)
        self.runs = to_frame(self.designs)
        self.board = leaderboard(self.runs)

        first = self.runs.drop_duplicates("design")
        self.planned: dict[str, dict[str, list[StoredDesign]]] = defaultdict(dict)
        for stored, name, label in zip(
            self.designs, first["problem"], first["choices"], strict=True
        ):
            self.planned[name].setdefault(label, []).append(stored)

        ok = self.runs[self.runs["status"] == "ok"]
        ok = ok.assign(unit=uncertainty.units(ok))
        groups, aliases = dict(list(ok.groupby("problem"))), choice_aliases(self.designs)
        self.problems = [
            _problem(name, designs, groups[name], aliases)
            for name, designs in self.planned.items()
            if name in groups
        ]
        self.choices: dict[str, list[str]] = {}
        for alias in aliases:
            varied = [p for p in self.problems if alias in p.concerned]
            values = [value for p in varied for value in p.values[alias][p.concerned[alias]]]
            if values:
                self.choices[alias] = list(dict.fromkeys(map(str, values)))

    def is_numeric(self, choice: str) -> bool:
        return all(as_number(value) is not None for value in self.choices[choice])

    def ordered(self, choice: str) -> list[str]:
        """A choice's values as an axis shows them."""
        values = self.choices[choice]
        return sorted(values, key=float) if self.is_numeric(choice) else values

    def check_choice(self, alias: str) -> str:
        if alias not in self.choices:
            hint = suggest(alias, self.choices) if self.choices else "Nothing does."
            raise InputError(f"No choice {alias!r} varies within a dataset of this grid. {hint}")
        return alias

    def find_value(self, choice: str, typed: object) -> str:
        """The value that ``typed`` spells, so that ``1e-2`` finds 0.01 and ``true`` finds True."""
        values, text = self.choices[self.check_choice(choice)], str(typed)
        number = as_number(text)
        for value in sorted(values, key=text.__ne__):
            if value.lower() == text.lower() or (number is not None and number == as_number(value)):
                return value
        raise InputError(f"The choice {choice!r} has no value {text!r}. {suggest(text, values)}")


def _problem(
    name: str, designs: dict[str, list[StoredDesign]], ok: pd.DataFrame, aliases: list[str]
) -> Problem:
    first, stored = ok.iloc[0], list(designs.values())
    rows = pd.Index(list(designs)).get_indexer(ok["choices"])
    columns = ok.groupby(["unit", "seed"]).ngroup().to_numpy()
    unit = np.zeros(columns.max() + 1, int)
    unit[columns] = ok["unit"].factorize()[0]

    scale = 100 if first["metric"] in metrics.METRICS.keys() - metrics.ERRORS else 1
    tested = bool(ok["test"].notna().any())
    val, test = np.full((2, len(designs), len(unit)), np.nan)
    val[rows, columns] = ok["val"] * scale
    test[rows, columns] = ok["test" if tested else "val"] * scale

    found = {
        (part.design.name, run.seed): (part, run) for s in stored for part in s for run in part.ok
    }
    runs = np.full(val.shape, None)
    for row, column, key in zip(
        rows, columns, zip(ok["design"], ok["seed"], strict=True), strict=True
    ):
        runs[row, column] = found[key]
    constant = np.full(val.shape, 50.0 if first["metric"] == "auc" else np.nan)
    if first["metric"] != "auc":
        constant[rows, columns] = ok["constant"] * scale

    values = {a: np.array([str(s[0].values.get(a, UNSET)) for s in stored]) for a in aliases}
    lost = [{run.id for part in s for run in part.records if run.status != "ok"} for s in stored]
    overlap = uncertainty.overlap(ok).item()
    return Problem(
        name=name,
        metric=first["metric"],
        sign=1 if first["higher_is_better"] else -1,
        scale=scale,
        tested=tested,
        scheme=first["split_scheme"] if uncertainty.several_splits(ok).item() else "fixed",
        overlap=overlap,
        labels=list(designs),
        stored=stored,
        values={alias: column for alias, column in values.items() if len(set(column)) > 1},
        swept={a: np.array([a in s[0].design.aliases for s in stored]) for a in aliases},
        val=val,
        test=test,
        unit=unit,
        lost=np.array([len(ids) for ids in lost]),
        runs=runs,
        constant=mean(constant, 0),
    )
