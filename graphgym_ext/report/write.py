"""Puts the report together, and writes its page, figures and tables."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphgym_ext.errors import InputError
from graphgym_ext.report import comparisons, formats, page, search, summary, tables, wording
from graphgym_ext.report.charts import detail, overview, tuning
from graphgym_ext.report.charts.parts import Figure
from graphgym_ext.report.charts.render import save_charts
from graphgym_ext.report.comparisons import Comparison
from graphgym_ext.report.methods import Method, find_methods
from graphgym_ext.report.paper import paper_table
from graphgym_ext.report.published import read_published
from graphgym_ext.report.study import Folders, Study
from graphgym_ext.results import layout
from graphgym_ext.results.stock import FINAL_WEIGHTS


def write_report(
    folder: Folders | Study,
    out: str | Path | None = None,
    baseline: Mapping[str, object] | None = None,
    methods: Sequence[str] | None = None,
    optimistic: bool = False,
    standard_error: bool = False,
    margin: float = comparisons.MARGIN,
    published: str | Path | None = None,
    show: bool = False,
) -> Path:
    """Writes ``report.html``, ``report/figures/`` and ``report/tables/``, and returns the page.

    Args:
        folder: A results folder: ours, finished or not, or stock GraphGym's. Or a list of them.
        out: Where to write. By default, in ``folder``.
        baseline: For any alias, the value to compare the others with. By default, the first.
        methods: The aliases that are compared, and make the paper table's rows. Others are tuned.
        optimistic: Adds a paper table whose epochs and designs are chosen on the test data.
        standard_error: Puts the standard error in the paper tables, in place of the deviation.
        margin: Methods closer than this are equal: in points or, for errors, in percent.
        published: A CSV of dataset, method and score, to show beside ours.
        show: Prints the findings.
    """
    study = folder if isinstance(folder, Study) else Study(folder)
    if optimistic and (study.runs["path"] == FINAL_WEIGHTS).any():
        raise InputError(
            f"The optimistic figure needs test scores for each epoch: {study.folder} has none."
        )
    compared = comparisons.compare(study, baseline, methods, margin)
    findings, rows = comparisons.findings(compared, margin), find_methods(study, methods)
    theirs = read_published(Path(published), study, rows) if published else None

    saved = {}
    if study.problems:
        saved["results"] = paper_table(study, rows, standard_error, published=theirs)
        if optimistic:
            saved["optimistic"] = paper_table(study, rows, standard_error, True, theirs)
    if compared:
        saved["effects"] = tables.comparison_table(compared)
    if tuned := [comparison for comparison in compared if comparison.tuned]:
        saved["tuned"] = tables.comparison_table(tuned, with_designs=True)
    if any(finding.overall for finding in findings):
        saved["overall"] = tables.overall_table(findings)

    if searches := search.tuned(study):
        saved["winners"] = search.winners_table(searches)

    root = Path(study.folder if out is None else out)
    figures, failure = _draw(study, compared, rows, root / layout.REPORT / "figures")
    files = _write_files(root / layout.REPORT, study, saved, list(figures))
    content = page.render(
        study,
        warnings=wording.warnings(study) + [failure] * bool(failure),
        findings=findings,
        untested="" if compared else wording.untested(study),
        scores=tables.score_table(study, rows),
        saved_tables=saved,
        figures=figures,
        files=files,
        boards=[tables.leaderboard_table(study, problem, rows) for problem in study.problems],
        trouble=tables.trouble_table(study),
        tests=sum(not math.isnan(comparison.p) for comparison in compared),
        margin=margin,
    )
    layout.write_atomic(root / layout.PAGE, content)
    if show:
        summary.print_findings(findings)
    if failure:
        print(failure, file=sys.stderr)
    return root / layout.PAGE


def _draw(
    study: Study, compared: list[Comparison], rows: list[Method], folder: Path
) -> tuple[dict[str, Figure], str]:
    """Returns the charts that could be drawn, by name, and why any others could not."""
    figures: dict[str, Figure] = {}
    failures = []

    def add(chart: Callable[..., Any], *arguments: Any, number: int = 0) -> None:
        try:
            made = chart(*arguments)
        except Exception as error:
            failures.append(f"The {chart.__name__} chart failed ({error!r}).")
            return
        for figure in filter(None, made if isinstance(made, list) else [made]):
            name, datasets = figure.kind, [problem.name for problem in study.problems]
            if number:
                datasets, figure.section = datasets[number - 1 : number], number
                stem = "-".join([str(number), *re.findall(r"[A-Za-z0-9]+", datasets[0])])
                name = f"{stem[:80]}-{name}"
            # The chart says what it shows, since its file travels alone.
            title = {"text": f"{figure.title}: {wording.join(datasets)}"}
            figure.spec = figure.spec | {"title": title}
            figures[name] = figure

    add(overview.effects, compared)
    add(tuning.budget, search.tuned(study))
    add(tuning.keys, search.tuned(study))
    add(overview.choice_ranks, study)
    add(overview.importance, study)
    if len(study.problems) > 1:
        add(overview.critical_difference, study, rows)
        add(overview.similarity, study)
    for number, problem in enumerate(study.problems, 1):
        for chart in (detail.sensitivity, detail.heat_maps, detail.cost):
            add(chart, study, problem, number=number)
        add(detail.training, problem, rows, number=number)
    names, failure = save_charts({name: figure.spec for name, figure in figures.items()}, folder)
    failure = " ".join(filter(None, [*dict.fromkeys(failures), failure]))
    return {name: figures[name] for name in names}, failure and f"Charts are missing. {failure}"


def _write_files(
    folder: Path, study: Study, saved: dict[str, tables.Table], charts: list[str]
) -> dict[str, bytes]:
    """Writes the tables, removes what only an earlier report had, and returns all files by name."""
    contents = {"leaderboard.csv": layout.to_csv(study.board.to_dict("records"))}
    for name, table in saved.items():
        contents[f"{name}.tex"] = formats.to_latex(table, name)
        contents[f"{name}.md"] = formats.to_markdown(table)
        contents[f"{name}.csv"] = formats.to_csv(table)
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    written = [folder / "tables" / name for name in contents]
    for path, content in zip(written, contents.values(), strict=True):
        layout.write_atomic(path, content)
    written += [folder / "figures" / f"{name}.{end}" for name in charts for end in ("pdf", "svg")]

    for path in set(layout.report_files(folder.parent)) - {*written, folder.parent / layout.PAGE}:
        path.unlink(missing_ok=True)
    names = [path.relative_to(folder).as_posix() for path in written]
    layout.write_atomic(folder.parent / layout.REPORT_INDEX, layout.to_json(names), durable=True)
    return {path.name: path.read_bytes() for path in written}
