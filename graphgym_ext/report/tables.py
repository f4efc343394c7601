"""The report's tables, before they take the form of HTML, LaTeX, Markdown or CSV."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from graphgym_ext.report import checks, wording
from graphgym_ext.report.comparisons import HELPS, HURTS, Comparison, Finding
from graphgym_ext.report.methods import Method
from graphgym_ext.report.numbers import NOTHING, interval, number, probability, with_spread
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.terminal import count


class Cell(NamedTuple):
    """A cell with a style: ``number``, ``best``, ``second``, or a verdict. Plain text is a str."""

    text: str
    style: str = "number"


@dataclass
class Table:
    """``rows`` are for reading. ``records`` hold the same figures unrounded, for the CSV."""

    caption: str
    header: list[str]
    rows: list[list[str | Cell]]
    records: list[dict[str, Any]] = field(default_factory=list)

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold figures."""
        return [isinstance(c, Cell) and c.style in _FIGURES for c in self.rows[0]]

    def without_empty_columns(self) -> "Table":
        kept = [any(column) for column in zip(*self.rows, strict=True)]
        rows = [list(compress(row, kept)) for row in self.rows]
        return Table(self.caption, list(compress(self.header, kept)), rows, self.records)


_FIGURES = ("number", "best", "second")


def style(verdict: str) -> str:
    return verdict if verdict in (HELPS, HURTS) else "not"


def difference(c: Comparison) -> tuple[str, str]:
    """The difference with its unit, and its interval."""
    problem = c.problem
    unit = "points" if problem.scale == 100 else problem.metric
    span = interval(c.difference, c.half_width, problem.digits, "+", possible(c))
    return f"{number(c.difference, problem.digits, '+')} {unit}" if c.n else NOTHING, span


def possible(c: Comparison) -> tuple[float, float]:
    low, high = c.problem.bounds
    return low - high, high - low


def constant(problem: Problem) -> str:
    score = problem.mean(problem.constant)
    return number(score, problem.digits) if math.isfinite(score) else ""


def comparison_table(comparisons: list[Comparison], with_designs: bool = False) -> Table:
    """Each comparison with its tests or, ``with_designs``, with what validation chose."""
    header = ["dataset", "method", "verdict", "difference", "95% interval"]
    header += (
        ["chosen", "baseline's"] if with_designs else ["won–tied–lost", "p", "FDR p", "Holm p"]
    )
    rows: list[list[str | Cell]] = []
    records = []
    for c in comparisons:
        notes = "; ".join([*wording.flags(c), *wording.caveats(c)])
        tests = [f"{c.wins}–{c.n - c.wins - c.losses}–{c.losses}"]
        tests += map(probability, (c.p, c.p_fdr, c.p_holm))
        rows.append(
            [
                *(c.problem.name, wording.question(c), Cell(c.verdict, style(c.verdict))),
                Cell(number(c.difference, c.problem.digits, "+")),
                Cell(difference(c)[1]),
                *(c.chosen if with_designs else map(Cell, tests)),
                notes,
            ]
        )
        low, high = np.clip(
            [c.difference - c.half_width, c.difference + c.half_width], *possible(c)
        )
        records.append(
            {"dataset": c.problem.name, "metric": c.problem.axis, "choice": c.choice}
            | {"value": c.value, "baseline": c.baseline, "within": wording.within(c)}
            | {"score": c.score, "baseline_score": c.score - c.difference}
            | {"difference": c.difference, "low": low, "high": high, "n": c.n, "wins": c.wins}
            | {"losses": c.losses, "p": c.p, "p_fdr": c.p_fdr, "p_holm": c.p_holm}
            | {"verdict": c.verdict, "note": notes}
            | {"design": c.chosen[0], "baseline_design": c.chosen[1]}
        )
    caption = "Each method against its baseline, both tuned on validation. "
    if with_designs:
        caption += "With several splits, the design that most of them chose is named."
    else:
        caption += "Verdicts follow the FDR p. Wins count seeds, or splits where there are several."
    return Table(caption, [*header, "note"], rows, records).without_empty_columns()


def overall_table(findings: list[Finding]) -> Table:
    """Each question across datasets."""
    header = [
        "method",
        "verdict",
        "mean gain",
        "95% interval",
        "helps–hurts",
        "p",
        "FDR p",
        "Holm p",
    ]
    rows: list[list[str | Cell]] = []
    records = []
    for finding in findings:
        if test := finding.overall:
            verdicts = [c.verdict for c in finding.comparisons]
            helps, hurts = verdicts.count(HELPS), verdicts.count(HURTS)
            rows.append(
                [
                    *(wording.question(finding.first), Cell(test.verdict, style(test.verdict))),
                    Cell(number(test.difference, 2, "+") + "%" * finding.relative),
                    Cell(
                        interval(
                            test.difference, test.half_width, 2, "+", wording.possible(finding)
                        )
                    ),
                    Cell(f"{helps}–{hurts} of {len(verdicts)}"),
                    *(Cell(probability(p)) for p in (test.p, test.p_fdr, test.p_holm)),
                ]
            )
            records.append(
                {"method": rows[-1][0], "verdict": test.verdict, "gain": test.difference}
                | {"relative": finding.relative, "half_width": test.half_width, "datasets": test.n}
                | {"helps": helps, "hurts": hurts, "p": test.p, "p_fdr": test.p_fdr}
                | {"p_holm": test.p_holm}
            )
    caption = "The mean gain over datasets, in points or, if marked so, in percent of the baseline."
    return Table(caption, header, rows, records)


def score_table(study: Study, methods: list[Method]) -> Table:
    """For each problem, the method that validation prefers, with its figure in the paper table."""
    header = ["dataset", "best method on validation", "metric", "score", "95% interval", "over"]
    rows: list[list[str | Cell]] = []
    for problem in study.problems:
        best = problem.best(problem.all)
        method = next((m for m in methods if best in m.on(problem)), methods[0])
        estimate, digits = problem.estimate(problem.chosen(method.on(problem)))[0], problem.digits
        rows.append(
            [
                *(problem.name, method.name, f"{problem.reported} {problem.axis}"),
                Cell(number(estimate.mean, digits)),
                Cell(interval(estimate.mean, estimate.half_width, digits, bounds=problem.bounds)),
                count(estimate.n, problem.unit_name),
                Cell(constant(problem) or "not recorded"),
                "; ".join(checks.flags(problem, method.on(problem))),
            ]
        )
    return Table("", [*header, "constant predictor", "note"], rows).without_empty_columns()


def leaderboard_table(study: Study, problem: Problem, methods: list[Method]) -> Table:
    """Where splits choose among designs, no one design's test score is one to quote."""
    header = ["rank", "design", "validation", "test", "runs", "parameters", "time (s)", "note"]
    board = study.board[study.board["problem"] == problem.name]
    scale, digits = problem.scale, problem.digits
    by_split = problem.several_splits and any(len(m.on(problem)) > 1 for m in methods)
    place = {label: design for design, label in enumerate(problem.labels)}
    rows: list[list[str | Cell]] = []
    for d in board.itertuples():
        planned = d.n + d.failed + d.diverged + d.missing
        rows.append(
            [
                *(Cell(str(d.rank)), d.choices),
                Cell(with_spread(scale * d.val, scale * d.val_std, digits)),
                "" if by_split else Cell(with_spread(scale * d.test, scale * d.test_std, digits)),
                Cell(str(d.n) if d.n == planned else f"{d.n} of {planned}"),
                *(Cell(number(d.params, 0)), Cell(number(d.time_s, 2))),
                "; ".join(checks.flags(problem, [place[d.choices]])),
            ]
        )
    caption = f"Mean ± standard deviation of {problem.axis}, ranked on validation."
    if problem.lost.any():
        caption += " Designs that lack runs come last."
    if by_split:
        caption += (
            " The top row's test score is optimistic, since one split's validation data are"
            " another's test data, so test scores are left to the table of results."
        )
    return Table(caption, header, rows).without_empty_columns()


def trouble_table(study: Study) -> Table:
    """The runs that did not end well, by design and cause."""
    runs = study.runs[study.runs["status"] != "ok"]
    causes = runs["error"].fillna("").astype(str).str.strip().str.rsplit("\n", n=1).str[-1]
    keys = ["problem", "choices", "status", causes]
    rows: list[list[str | Cell]] = [
        [name, label, status, Cell(str(len(seeds))), ", ".join(map(str, seeds)), cause]
        for (name, label, status, cause), seeds in runs.groupby(keys)["seed"].agg(list).items()
    ]
    rows.sort(key=lambda row: row[2] == "missing")
    caption = "These runs enter no mean, and a pair that lacks one enters no comparison."
    return Table(
        caption, ["dataset", "design", "status", "runs", "seeds", "cause"], rows
    ).without_empty_columns()
