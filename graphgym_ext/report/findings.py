"""The report's conclusions, in words."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from graphgym_ext.report.comparisons import HELPS, HURTS, UNCLEAR, UNTESTED, Comparison
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.report.tables import Cell, Table, caveats, count, interval, number
from graphgym_ext.results.stock import FINAL_WEIGHTS
from graphgym_ext.results.table import STATUSES

_PHRASES = {
    HELPS: "helps",
    HURTS: "hurts",
    UNCLEAR: "is not distinguishable",
    UNTESTED: "cannot be tested",
}
_MOST_NAMED = 3


@dataclass
class Finding:
    """One value against its baseline: on each problem, the paired and the best-tuned comparison."""

    pairs: list[tuple[Comparison, Comparison | None]]

    @property
    def first(self) -> Comparison:
        return self.pairs[0][0]

    @property
    def verdicts(self) -> dict[str, list[str]]:
        """The problems that have each verdict."""
        found = {v: [c.problem.name for c, _ in self.pairs if c.verdict == v] for v in _PHRASES}
        return {verdict: names for verdict, names in found.items() if names}

    @property
    def tone(self) -> str:
        clear = [verdict for verdict in self.verdicts if verdict in (HELPS, HURTS)]
        return "mixed" if len(clear) > 1 else clear[0] if clear else "not"

    @property
    def sentence(self) -> str:
        """Follows "<choice>=<value>, against <baseline>,"."""
        parts = [
            f"{_PHRASES[verdict]} on "
            + (_join(names) if len(names) <= _MOST_NAMED else count(len(names), "dataset"))
            for verdict, names in self.verdicts.items()
        ]
        return "; ".join(parts) + "."

    @property
    def table(self) -> Table:
        header = ["", "difference", "95% interval", "won–lost", "verdict", "best against best", ""]
        rows: list[list[str | Cell]] = []
        for c, tuned in self.pairs:
            digits = c.problem.digits
            size = f"{number(c.difference, digits, '+')} {_unit(c.problem)}"
            record = f"{c.wins}–{c.losses} of {count(c.n, c.problem.unit_name)}"
            best = tuned and tuned.n and f"{number(tuned.difference, digits, '+')}, {tuned.verdict}"
            rows.append(
                [
                    c.problem.name,
                    Cell(size if c.n else ""),
                    Cell(interval(c.difference, c.half_width, digits, "+")),
                    Cell(record if c.n else ""),
                    Cell(c.verdict, c.verdict.split()[0]),
                    best or "",
                    "; ".join(caveats(c)),
                ]
            )
        return Table("", header, rows).without_empty_columns()


def _unit(problem: Problem) -> str:
    return "points" if problem.scale == 100 else problem.metric


def _join(names: list[str]) -> str:
    if len(names) > 2 * _MOST_NAMED:
        return count(len(names), "dataset")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def findings(comparisons: list[Comparison]) -> list[Finding]:
    """Clear effects come first, and larger ones before smaller."""
    tuned = {(c.problem.name, c.choice, c.value): c for c in comparisons if c.tuned}
    groups = defaultdict(list)
    for c in comparisons:
        if not c.tuned:
            best = tuned.get((c.problem.name, c.choice, c.value))
            groups[c.choice, c.value, c.baseline].append((c, best))

    def weight(finding: Finding) -> tuple[bool, float]:
        clear = [c for pair in finding.pairs for c in pair if c and c.verdict in (HELPS, HURTS)]
        shown = clear or [c for c, _ in finding.pairs if c.n]
        return bool(clear), sum(abs(c.difference) / (abs(c.score) or 1) for c in shown)

    return sorted(map(Finding, groups.values()), key=weight, reverse=True)


def best_designs(study: Study) -> Table:
    """For each problem, the design that validation prefers and the score that tuning earns."""
    header = ["dataset", "best design on validation", "metric", "best-tuned score", "95% interval"]
    rows: list[list[str | Cell]] = []
    for problem in study.problems:
        designs = np.arange(len(problem.labels))
        score, half_width = problem.estimate(problem.tuned(designs))
        rows.append(
            [
                problem.name,
                problem.labels[problem.best(designs) or 0],
                f"{problem.reported} {problem.axis}",
                Cell(number(score, problem.digits)),
                Cell(interval(score, half_width, problem.digits)),
                count(problem.unit.max() + 1, problem.unit_name),
            ]
        )
    caption = ""
    if any(problem.several_splits and len(problem.labels) > 1 for problem in study.problems):
        caption = (
            "With several splits, the best-tuned score lets each split choose its design on its"
            " own validation part, so it can differ from the named design's."
        )
    return Table(caption, [*header, "over"], rows)


def warnings(study: Study) -> list[str]:
    """What limits every conclusion, most serious first."""
    notes = [*study.notes, *unlike_versions(study)]
    statuses = study.runs["status"].value_counts()
    if lost := [f"{statuses[status]:,} {status}" for status in STATUSES if status in statuses]:
        notes.append(f"Not all of the {len(study.runs):,} runs have a score: {_join(lost)}.")
        if "missing" in statuses:
            notes[-1] += " The grid is still running or was stopped, so these results may change."
    if (study.runs["path"] == FINAL_WEIGHTS).any():
        notes.append(
            "Stock GraphGym tested these runs once, on the final weights. Their test scores are"
            " not those of the best validation epoch."
        )
    if names := [p.name for p in study.problems if not p.tested]:
        notes.append(
            f"There is no test split on {_join(names)}. The scores shown there are validation"
            " scores, which also chose the epoch and so are optimistic."
        )
    if names := [p.name for p in study.problems if not p.unit.max()]:
        notes.append(f"With one seed on {_join(names)}, no test is possible. Raise --repeat.")
    return notes


def unlike_versions(study: Study) -> list[str]:
    """Says where runs that are compared were trained by different software or devices."""
    notes = []
    for name, designs in study.planned.items():
        used: dict[str, set[str]] = defaultdict(set)
        for run in (run for folders in designs.values() for stored in folders for run in stored.ok):
            for part, version in (run.versions | {"device": run.device}).items():
                used[part] |= {version} if version else set()
        if mixed := [f"{part} {' and '.join(sorted(v))}" for part, v in used.items() if len(v) > 1]:
            notes.append(f"On {name}, runs come from {'; '.join(mixed)}. That can move scores.")
    return notes


def scope(study: Study) -> list[str]:
    """What the intervals and tests cover."""
    sentences = []
    if names := [p.name for p in study.problems if not p.several_splits and p.unit.max()]:
        sentences.append(
            f"On {_join(names)}, the split is fixed, so the paired t-test covers training noise"
            " only: another split could give another answer."
        )
    if split := [p for p in study.problems if p.several_splits]:
        factor = max((1 + (p.unit.max() + 1) * p.overlap) ** 0.5 for p in split)
        sentences.append(
            f"On {_join([p.name for p in split])}, the splits share data, so the Nadeau–Bengio"
            f" variance makes intervals {'up to ' * (len(split) > 1)}{factor:.1f} times as wide as"
            " the usual ones."
        )
    return sentences
