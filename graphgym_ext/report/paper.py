"""A paper's main table: methods by datasets."""

import math
from typing import Any

import numpy as np

from graphgym_ext.report import checks
from graphgym_ext.report.methods import Method, chosen_on_test
from graphgym_ext.report.numbers import NOTHING, with_spread
from graphgym_ext.report.published import Published
from graphgym_ext.report.study import Problem, Study, mean
from graphgym_ext.report.tables import Cell, Table
from graphgym_ext.results.stock import FINAL_WEIGHTS

_MARKS = {
    "†": "Runs are missing or did not end well, so it is not ranked.",
    "‡": "Flagged: it may not have learned, finished or met its budget.",
    "(": "Published figures are in brackets.",
}


def paper_table(
    study: Study,
    methods: list[Method],
    standard_error: bool,
    optimistic: bool = False,
    published: Published | None = None,
) -> Table:
    """Methods by problems. The best mean of a column is bold, and the second is underlined."""
    choices = [c for c in study.choices if any(c in method.values for method in methods)]
    spread = "standard error" if standard_error else "standard deviation"
    published = published or {}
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
        most = max(map(len, columns))
        partial = [
            len(scores) < most or problem.lost[method.on(problem)].any()
            for method, scores in zip(methods, columns, strict=True)
        ]
        ranked = {
            m for m, lacks in zip(means, partial, strict=True) if math.isfinite(m) and not lacks
        }
        podium = sorted(ranked, reverse=problem.sign > 0)
        styles = dict(zip(podium[: len(methods) - 1], ("best", "second"), strict=False))
        header = [*header, ", ".join([problem.name, *(n for n in notes if n not in shared)])]
        for at, (method, scores, value) in enumerate(zip(methods, columns, means, strict=True)):
            n = len(scores)
            width = scores.std(ddof=1) / (n**0.5 if standard_error else 1) if n > 1 else math.nan
            flagged = len(checks.flags(problem, method.on(problem))) > bool(
                problem.lost[method.on(problem)].any()
            )
            text = (
                with_spread(value, width, problem.digits) + "†" * bool(partial[at]) + "‡" * flagged
            )
            text = text if n else _absence(problem, method)
            figures = {f"{problem.reported} {problem.axis}": mean(scores), spread: width, "n": n}
            if (theirs := published.get((method.name, problem.name))) is not None:
                text, figures["published"] = f"{text} ({theirs:g})", theirs
            rows[at].append(Cell(text, "number" if partial[at] else styles.get(value, "number")))
            records[at] |= {f"{problem.name} {name}": figure for name, figure in figures.items()}
    blank = [""] * (len(choices) - 1)
    ours = {method.name for method in methods}
    for name in dict.fromkeys(name for name, _ in published if name not in ours):
        theirs_all = {p.name: published.get((name, p.name)) for p in study.problems}
        cells = [Cell(NOTHING if v is None else f"({v:g})") for v in theirs_all.values()]
        rows.append([name, *blank, *cells])
        records.append({header[0]: name} | {f"{p} published": v for p, v in theirs_all.items()})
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
    cells = "".join(cell.text for row in rows for cell in row if isinstance(cell, Cell))
    sentences += [
        f"{mark} {text}".removeprefix("( ") for mark, text in _MARKS.items() if mark in cells
    ]
    return " ".join(sentences)
