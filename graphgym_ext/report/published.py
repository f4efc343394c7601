"""Figures from papers, to be shown beside ours."""

import csv
from pathlib import Path

from graphgym_ext.errors import InputError, suggest
from graphgym_ext.report.methods import Method
from graphgym_ext.report.study import Study, as_number

_COLUMNS = ("dataset", "method", "score")

Published = dict[tuple[str, str], float]  # By method and problem.


def read_published(path: Path, study: Study, methods: list[Method]) -> Published:
    """Reads a table of dataset, method and score. A method that we did not run keeps its name."""
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(" ,;\t")]
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as a UTF-8 table: {error}") from None
    lines = lines or [""]
    delimiter = max(",;\t", key=lines[0].count)
    header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header = [name.strip().lower() for name in header]
    if not set(_COLUMNS) <= set(header):
        raise InputError(f"{path} needs the columns {', '.join(_COLUMNS)} in its first row.")
    problems = {problem.name.lower(): problem for problem in study.problems}
    ours = {frozenset(method.name.lower().split()): method.name for method in methods}
    found: Published = {}
    for row in rows:
        where = f"{path}, row `{delimiter.join(row)[:80]}`"
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{where}: there are more cells than columns.")
        dataset, method, text = (
            dict(zip(header, row, strict=False)).get(c, "").strip() for c in _COLUMNS
        )
        if dataset.lower() not in problems:
            hint = suggest(dataset, [problem.name for problem in study.problems])
            raise InputError(f"{where}: the study has no such dataset. {hint}")
        problem, score = problems[dataset.lower()], as_number(text.removesuffix("%"))
        if score is None or (problem.scale == 100 and not 1 < score <= 100):
            raise InputError(
                f"{where}: the score must be a plain number, as {problem.axis}, like 81.5."
            )
        name = ours.get(frozenset(method.lower().split()), method)
        if not name or ("=" in name and name not in ours.values()):
            raise InputError(
                f"{where}: the study has no such method. {suggest(name, ours.values())}"
            )
        if found.setdefault((name, problem.name), score) != score:
            raise InputError(f"{where}: an earlier row gives another score.")
    return found
