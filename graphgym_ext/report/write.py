"""Puts the report together, and writes its page, figures and tables."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphgym_ext.errors import InputError
from graphgym_ext.report import findings, formats, page, tables
from graphgym_ext.report.charts import detail, overview
from graphgym_ext.report.charts.parts import Figure
from graphgym_ext.report.charts.render import save_charts
from graphgym_ext.report.comparisons import compare
from graphgym_ext.report.methods import find_methods
from graphgym_ext.report.study import Folders, Study
from graphgym_ext.results import layout
from graphgym_ext.results.stock import FINAL_WEIGHTS


def write_report(
    folder: Folders,
    out: str | Path | None = None,
    baseline: Mapping[str, object] | None = None,
    methods: Sequence[str] | None = None,
    optimistic: bool = False,
    standard_error: bool = False,
) -> Path:
    """Writes ``report.html``, ``report/figures/`` and ``report/tables/``, and returns the page.

    Args:
        folder: A results folder: ours, finished or not, or stock GraphGym's. Or a list of them.
        out: Where to write. By default, in ``folder``.
        baseline: For any alias, the value to compare the others with. By default, the first.
        methods: The aliases that make the rows of the paper table. The others are tuned.
        optimistic: Adds a paper table whose epochs and designs are chosen on the test data.
        standard_error: Puts the standard error in the paper tables, in place of the deviation.
    """
    return write_page(Study(folder), out, baseline, methods, optimistic, standard_error)


def write_page(
    study: Study,
    out: str | Path | None = None,
    baseline: Mapping[str, object] | None = None,
    methods: Sequence[str] | None = None,
    optimistic: bool = False,
    standard_error: bool = False,
) -> Path:
    """:func:`write_report`, for a study that has been read."""
    if optimistic and (study.runs["path"] == FINAL_WEIGHTS).any():
        raise InputError(
            f"The optimistic figure needs test scores for each epoch: {study.folder} has none."
        )
    comparisons = compare(study, baseline)
    rows = find_methods(study, methods)

    saved = {}
    if study.problems:
        saved["results"] = tables.paper_table(study, rows, standard_error)
        if optimistic:
            saved["optimistic"] = tables.paper_table(study, rows, standard_error, optimistic=True)
    drawn: list[Figure | None] = []
    for name, tuned in (("effects", False), ("tuned", True)):
        if chosen := [comparison for comparison in comparisons if comparison.tuned == tuned]:
            saved[name] = tables.comparison_table(chosen)
            drawn.append(overview.effects(chosen))
    drawn += [overview.choice_ranks(study), overview.importance(study)]
    if len(study.problems) > 1:
        drawn += [overview.critical_difference(study, rows), overview.similarity(study)]
    figures = {figure.kind: figure for figure in drawn if figure}

    sections = []
    for number, problem in enumerate(study.problems, 1):
        drawn = [
            chart(study, problem) for chart in (detail.sensitivity, detail.heat_maps, detail.cost)
        ]
        stem = "-".join([str(number), *re.findall(r"[A-Za-z0-9]+", problem.name)])[:80]
        own = {f"{stem}-{f.kind}": f for f in [*drawn, *detail.training(problem, rows)] if f}
        sections.append((problem, tables.leaderboard_table(study, problem), list(own)))
        figures |= own

    root = Path(study.folder if out is None else out)
    drawings = root / "report" / "figures"
    names, failure = save_charts({name: f.spec for name, f in figures.items()}, drawings)
    svgs = {name: (drawings / f"{name}.svg").read_text("utf-8") for name in names}
    content = page.render(
        study,
        warnings=findings.warnings(study) + [failure] * bool(failure),
        findings=findings.findings(comparisons),
        scope=findings.scope(study),
        best=findings.best_designs(study),
        saved_tables=saved,
        figures={name: (figures[name], svg) for name, svg in svgs.items()},
        sections=sections,
        trouble=tables.trouble_table(study),
        tests=sum(not math.isnan(comparison.p) for comparison in comparisons),
    )
    _write_files(root / "report", study, saved, svgs)
    layout.write_atomic(root / "report.html", content)
    return root / "report.html"


def _write_files(
    folder: Path, study: Study, saved: dict[str, tables.Table], svgs: dict[str, str]
) -> None:
    """Writes the figures and tables, and removes those that only an earlier report had."""
    contents = {"leaderboard.csv": layout.to_csv(study.board.to_dict("records"))}
    for name, table in saved.items():
        contents[f"{name}.tex"] = formats.to_latex(table, name)
        contents[f"{name}.md"] = formats.to_markdown(table)
        contents[f"{name}.csv"] = formats.to_csv(table)
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    written = [folder / "tables" / name for name in contents]
    for path, content in zip(written, contents.values(), strict=True):
        layout.write_atomic(path, content)
    written += [folder / "figures" / f"{name}.{end}" for name in svgs for end in ("pdf", "svg")]

    for path in set(layout.report_files(folder.parent)) - {*written, folder.parent / layout.PAGE}:
        path.unlink(missing_ok=True)
    names = [path.relative_to(folder).as_posix() for path in written]
    layout.write_atomic(folder.parent / layout.REPORT_INDEX, layout.to_json(names), durable=True)
