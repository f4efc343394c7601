"""The report's tables, before they take the form of HTML, LaTeX, Markdown or CSV."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from graphgym_ext.report.comparisons import Comparison
from graphgym_ext.report.methods import Method, chosen_on_test
from graphgym_ext.report.study import Problem, Study, mean
from graphgym_ext.results.stock import FINAL_WEIGHTS
from graphgym_ext.terminal import count

NOTHING = "–"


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


def number(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign}z,.{digits}f}".replace("-", "−") if math.isfinite(value) else NOTHING


def with_spread(value: float, spread: float, digits: int) -> str:
    text = number(value, digits)
    return f"{text} ± {number(spread, digits)}" if math.isfinite(spread) else text


def interval(value: float, half_width: float, digits: int, sign: str = "") -> str:
    ends = (number(value + side * half_width, digits, sign) for side in (-1, 1))
    return " to ".join(ends) if math.isfinite(half_width) else NOTHING


def probability(p: float) -> str:
    return NOTHING if math.isnan(p) else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}"


def paper_table(
    study: Study, methods: list[Method], standard_error: bool, optimistic: bool = False
) -> Table:
    """Methods by problems. The best mean of a column is bold, and the second is underlined."""
    choices = [c for c in study.choices if any(c in method.values for method in methods)]
    spread = "standard error" if standard_error else "standard deviation"
    rows: list[list[str | Cell]] = [
        [method.values.get(choice, NOTHING) for choice in choices] or [method.name]
        for method in methods
    ]
    header = choices or ["method"]
    records: list[dict[str, Any]] = [dict(zip(header, row, strict=True)) for row in rows]
    results = [[_scores(p, method, optimistic) for method in methods] for p in study.problems]
    metrics = [p.axis if p.tested else f"validation {p.axis}" for p in study.problems]
    sizes = [f"n={max(map(len, columns))}" for columns in results]
    # What all columns share goes in the caption, and the rest in their heads.
    shared = [notes[0] for notes in (metrics, sizes) if len(set(notes)) == 1]
    for problem, columns, *notes in zip(study.problems, results, metrics, sizes, strict=True):
        means = [round(float(mean(scores)), problem.digits) for scores in columns]
        podium = sorted({m for m in means if math.isfinite(m)}, reverse=problem.sign > 0)
        styles = dict(zip(podium[: len(methods) - 1], ("best", "second"), strict=False))
        most = max(map(len, columns))
        header = [*header, ", ".join([problem.name, *(n for n in notes if n not in shared)])]
        for method, row, record, scores, value in zip(
            methods, rows, records, columns, means, strict=True
        ):
            n = len(scores)
            width = scores.std(ddof=1) / (n**0.5 if standard_error else 1) if n > 1 else math.nan
            text = with_spread(value, width, problem.digits) + ("†" if 0 < n < most else "")
            row.append(Cell(text if n else _absence(problem, method), styles.get(value, "number")))
            figures = {f"{problem.reported} {problem.axis}": mean(scores), spread: width, "n": n}
            record |= {f"{problem.name} {name}": figure for name, figure in figures.items()}
    for name in [name for name in study.planned if all(p.name != name for p in study.problems)]:
        header = [*header, name]
        rows = [[*row, Cell("no result")] for row in rows]
    scored = "test score" if any(problem.tested for problem in study.problems) else "score"
    caption = f"Mean ± {spread} of the {scored} over n runs"
    caption += f": {', '.join(shared)}." if shared else "."
    return Table(f"{caption} {_protocol(study, methods, optimistic, rows)}", header, rows, records)


def _scores(problem: Problem, method: Method, optimistic: bool) -> np.ndarray:
    designs = method.on(problem)
    scores = chosen_on_test(problem, designs) if optimistic else problem.tuned(designs)
    return scores[np.isfinite(scores)]


def _absence(problem: Problem, method: Method) -> str:
    return "no result" if problem.name in method.designs else "not run"


def _protocol(study: Study, methods: list[Method], optimistic: bool, rows: list[list[Any]]) -> str:
    sentences = []
    if optimistic:
        sentences.append("Optimistic: the epoch and the design are chosen on the test data.")
    else:
        final = (study.runs["path"] == FINAL_WEIGHTS).any()
        sentences.append(
            f"Each run is tested at its {'last' if final else 'best validation'} epoch."
        )
        if any(len(designs) > 1 for method in methods for designs in method.designs.values()):
            tuned = [c for c in study.choices if all(c not in m.values for m in methods)]
            by_split = any(problem.several_splits for problem in study.problems)
            sentences.append(
                f"Chosen on validation{', split by split' if by_split else ''}: {', '.join(tuned)}."
            )
    if len(methods) > 1:
        sentences.append("Best in bold" + (", second underlined." if len(methods) > 2 else "."))
    if any(isinstance(cell, Cell) and "†" in cell.text for row in rows for cell in row):
        sentences.append("† Fewer than n runs ended well.")
    return " ".join(sentences)


def comparison_table(comparisons: list[Comparison]) -> Table:
    """The paired comparisons, or the best-tuned ones."""
    tuned = comparisons[0].tuned
    header = ["dataset", "choice", "value", "baseline", "difference", "95% interval"]
    header += ["won–tied–lost", "p", "Holm p", "verdict", "note"]
    rows: list[list[str | Cell]] = []
    records = []
    for c in comparisons:
        digits, ties = c.problem.digits, c.n - c.wins - c.losses
        rows.append(
            [
                *(c.problem.name, c.choice, c.value, c.baseline),
                Cell(number(c.difference, digits, "+")),
                Cell(interval(c.difference, c.half_width, digits, "+")),
                Cell(f"{c.wins}–{ties}–{c.losses}"),
                *(Cell(probability(p)) for p in (c.p, c.p_holm)),
                Cell(c.verdict, c.verdict.split()[0]),
                "; ".join([_sides(c), *caveats(c)] if tuned else caveats(c)),
            ]
        )
        records.append(
            {"dataset": c.problem.name, "metric": c.problem.axis, "choice": c.choice}
            | {"value": c.value, "baseline": c.baseline, "score": c.score}
            | {"baseline_score": c.score - c.difference, "difference": c.difference}
            | {"low": c.difference - c.half_width, "high": c.difference + c.half_width}
            | {"n": c.n, "wins": c.wins, "losses": c.losses, "p": c.p, "p_holm": c.p_holm}
            | {"verdict": c.verdict, "note": rows[-1][-1]}
        )
    caption = (
        "The best-tuned design with each value against the best-tuned with the baseline."
        if tuned
        else "The effect of each value against the baseline, averaged over the other choices."
    )
    caption += " Wins count seeds, or splits where there are several."
    return Table(caption, header, rows, records).without_empty_columns()


def _sides(c: Comparison) -> str:
    means = [number(score, c.problem.digits) for score in (c.score, c.score - c.difference)]
    return f"{means[0]} (best of {c.designs[0]}) against {means[1]} (best of {c.designs[1]})"


def caveats(c: Comparison) -> list[str]:
    """What a reader must know before trusting this comparison."""
    ends = (f"{number(d, c.problem.digits, '+')} with {name}" for name, d in c.extremes.items())
    notes = {
        f"from {' to '.join(ends)}": c.extremes,
        "no two designs differ in this choice alone": not c.designs[0],
        f"only one {c.problem.unit_name}": c.n == 1,
        f"{', '.join(c.together_with)} changed too": c.together_with,
        f"{count(c.lost, 'run')} without a score": c.lost,
        "on validation": not c.problem.tested,
    }
    return [note for note, applies in notes.items() if applies]


def leaderboard_table(study: Study, problem: Problem) -> Table:
    header = ["rank", "design", "validation", "test", "95% interval", "runs", "parameters"]
    board = study.board[study.board["problem"] == problem.name]
    scale, digits = problem.scale, problem.digits
    rows: list[list[str | Cell]] = []
    for d in board.itertuples():
        planned = d.n + d.failed + d.diverged + d.missing
        rows.append(
            [
                *(Cell(str(d.rank)), d.choices),
                Cell(with_spread(scale * d.val, scale * d.val_std, digits)),
                Cell(with_spread(scale * d.test, scale * d.test_std, digits)),
                Cell(interval(scale * d.test, scale * d.test_ci, digits)),
                Cell(str(d.n) if d.n == planned else f"{d.n} of {planned}"),
                *(Cell(number(d.params, 0)), Cell(number(d.time_s, 2))),
            ]
        )
    caption = f"Mean ± standard deviation of {problem.axis}, ranked on validation."
    if problem.lost.any():
        caption += " Designs that lack runs come last."
    if problem.several_splits and len(rows) > 1:
        caption += (
            " The top row's test score is optimistic, since one split's validation data are"
            " another's test data. Quote the best-tuned score instead."
        )
    return Table(caption, [*header, "time (s)"], rows)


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
