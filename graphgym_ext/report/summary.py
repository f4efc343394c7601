"""A study's designs and results, in a terminal."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout

from graphgym_ext.report import checks, comparisons, search, tables, wording
from graphgym_ext.report.comparisons import Finding
from graphgym_ext.report.numbers import number, with_spread
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.results import Design
from graphgym_ext.results.layout import WINNERS
from graphgym_ext.results.table import STATUSES
from graphgym_ext.terminal import count, print_table

_SHOWN_ROWS, _SHOWN_NAMES, _SHOWN_FINDINGS = 20, 8, 12


def print_designs(designs: Sequence[Design]) -> None:
    """Prints the values that each alias takes."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for design in designs:
        for alias, value in design.aliases.items():
            values[alias][str(value)] = None
    if values:
        print_table(["alias", "values"], [(name, ", ".join(v)) for name, v in values.items()])


def slower_paths(study: Study) -> list[str]:
    """Says which designs left the fastest path, and why."""
    groups: dict[tuple[str | None, str], dict[str, None]] = defaultdict(dict)
    for stored in study.designs:
        for run in stored.records:
            if run.path_reason and run.path != "stacked":
                groups[run.path, run.path_reason][stored.design.name] = None
    notes = []
    for (path, reason), names in groups.items():
        listed = ", ".join(list(names)[:_SHOWN_NAMES]) + ", ..." * (len(names) > _SHOWN_NAMES)
        why = f"the faster one failed:\n{reason.strip()}" if "\n" in reason else f"{reason}."
        designs = count(len(names), "design")
        notes.append(f"{designs} ({listed}) took the slower {path} path, as {why}")
    return notes


def as_text(study: Study, findings: list[Finding]) -> str:
    with redirect_stdout(io.StringIO()) as text:
        print_summary(study, findings)
    return text.getvalue().strip()


def print_summary(study: Study, findings: list[Finding] | None = None) -> None:
    """Prints each problem's best designs by validation, the findings, and how the runs ended."""
    for problem in study.problems:
        _print_board(study, problem)
    if searches := search.tuned(study):
        table = search.winners_table(searches[:_SHOWN_ROWS])
        print(f"\nWinners, whose configs are in {study.folder / WINNERS}")
        for row in table.records:
            print(f"  {row['dataset']}, {row['method']}: {row['winner']}")
            if row["note"]:
                print(f"    ! {row['note']}")
    if findings is None:
        findings = comparisons.findings(comparisons.compare(study))
    print_findings(findings)
    for note in filter(None, (*slower_paths(study), *wording.unlike_versions(study))):
        print(f"\n{note}")
    statuses = Counter(study.runs["status"])
    ordered = sorted(statuses.items(), key=lambda item: (item[0] != "ok", item[0]))
    counts = ", ".join(f"{n:,} {status}" for status, n in ordered)
    print(f"\nRuns: {counts}. Table: {study.folder / 'agg' / 'runs.csv'}")


def print_findings(findings: list[Finding]) -> None:
    tested = [finding for finding in findings if any(c.n > 1 for c in finding.comparisons)]
    for finding in tested[:_SHOWN_FINDINGS]:
        print(f"\n{wording.sentence(finding)}")
        for c in finding.comparisons:
            size, span = tables.difference(c)
            print(f"  {c.problem.name}: {'; '.join([f'{size} ({span})', *wording.caveats(c)])}")
            for flag in wording.flags(c):
                print(f"    ! {flag}")
        if finding.overall:
            print(f"  {wording.overall(finding)}")
    if len(tested) > _SHOWN_FINDINGS:
        print(f"\n... and {count(len(tested) - _SHOWN_FINDINGS, 'weaker finding')} in the report")


def _print_board(study: Study, problem: Problem) -> None:
    board = study.board[study.board["problem"] == problem.name]
    scale, digits, rows, flagged = problem.scale, problem.digits, [], defaultdict(list)
    for d in board.head(_SHOWN_ROWS).itertuples():
        absent = [f"{n} {status}" for status in STATUSES if (n := getattr(d, status))]
        rows.append(
            [
                d.choices,
                with_spread(scale * d.val, scale * d.val_std, digits),
                with_spread(scale * d.test, scale * d.test_std, digits),
                f"{d.n}" + (f" ({', '.join(absent)})" if absent else ""),
                number(d.params, 0),
            ]
        )
        for flag in checks.flags(problem, [problem.labels.index(d.choices)]) if d.n else ():
            flagged[flag].append(d.choices)
    print(f"\n{problem.name}: {problem.axis}, mean ± standard deviation, ranked by validation")
    print_table(["design", "val", "test", "n", "params"], rows, numbers=4)
    if len(board) > _SHOWN_ROWS:
        print(f"... and {count(len(board) - _SHOWN_ROWS, 'more design')}")
    if text := tables.constant(problem):
        print(f"A constant predictor scores {text}.")
    for flag, names in flagged.items():
        print(f"! {', '.join(names)}: {flag}")
