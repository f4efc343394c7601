import csv
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from graphgym_ext.cli import main
from graphgym_ext.report import formats, save_charts, tables, write_report
from graphgym_ext.report.methods import find_methods

# Names that mean something to HTML, Vega, LaTeX, Markdown, a spreadsheet or a shell.
TAG = "</script><img src=x onerror=alert(1)>"
NAMES = ["node", TAG, "=1+1", "[a]_b&%$#{x}~^\\|*'\" α数\x07"]
ALIAS = "he.ad[0]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, grids):
    folder, rng = tmp_path_factory.mktemp("it's a grid"), np.random.default_rng(0)

    def outcome(aliases, r):
        if (aliases["lr"], aliases["k"], aliases[ALIAS], r) == (0.1, 2, "node", 0):
            return {"status": "failed", "error": "Traceback\nMemoryError: <b>full</b>"}
        level = 0.6 + 0.1 * (aliases[ALIAS] == TAG) + rng.normal(0, 0.01, 2)
        costs = {"params": 1000 * aliases["k"], "time_s": rng.uniform(1, 2)}
        curves = {"val": (0.1, level[0]), "test": (0.1, level[1])}
        return {**curves, **costs, "logged": {"dcc1_entropy": 0.9}}

    grid = {"dataset": ["Cora", "<i>"], ALIAS: NAMES, "lr": [0.001, 0.01, 0.1], "k": [2, 16]}
    plan = grids.plan(grid, 4)
    plan.plugins = ["my layers.py"]
    grids.write(folder, plan, outcome)
    assert main(["report", folder, "--optimistic", "--baseline", "lr=1e-2"]) == 0
    return folder


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*quiet, "--disable-gpu", "--disable-quic", "--no-first-run"],
        )


@pytest.fixture
def visit(browser):
    """Opens a page offline, and fails on any console message, error, dialog or further request."""
    context, trouble = browser.new_context(offline=True), []

    def open_page(path):
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: trouble.append(found))
        page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert trouble == []


def test_findings_come_first_and_names_stay_text(folder, visit):
    page = visit(folder / "report.html")
    first = page.locator(".finding summary").first.inner_text()
    assert first == f"{ALIAS}={TAG}, against node, helps on Cora and <i>."
    findings = page.locator("#findings").inner_text()
    assert "2 failed" in findings
    assert "training noise only" in findings
    assert "MemoryError: <b>full</b>" in page.locator("#trouble").inner_text()
    assert page.locator("img, i, b").count() == 0
    assert page.locator("#effects svg text", has_text=TAG).count() == 1


def test_tables_sort_and_filter(folder, visit):
    board = visit(folder / "report.html").locator(".problem").first
    rows = board.locator("tbody tr")
    assert rows.count() == 15
    board.get_by_text("Show more").click()
    for expected in (["2,000"] * 12 + ["16,000"] * 12, ["16,000"] * 12 + ["2,000"] * 12):
        board.get_by_role("button", name="parameters").click()
        assert rows.locator("td:nth-child(7)").all_inner_texts() == expected
    board.get_by_label("Filter").fill("NODE k=16")
    assert rows.count() == 3


def test_a_design_shows_its_config_and_command(folder, visit):
    page = visit(folder / "report.html")
    page.locator(".tabs button").last.click()
    board = page.locator(".problem:visible")
    board.get_by_label("Filter").fill("onerror lr=0.1 k=16")
    board.locator("tbody button").click()
    assert 'dataset.name: "<i>"' in page.locator("dialog .config").inner_text()
    words = shlex.split(page.locator("dialog .command").inner_text())
    name = f"base-dataset=<i>-{ALIAS}={TAG}-lr=0.1-k=16".replace("/", "_")
    assert words[2:4] == ["--cfg", str(folder / name / "config.yaml")]
    assert words[4:8] == ["--repeat", "4", "--plugin", "my layers.py"]
    assert words[8:] == ["out_dir", f"rerun/{folder.name}/{name}"]


def test_marks_explain_themselves_on_hover(folder, visit):
    page = visit(folder / "report.html")
    page.locator("#importance path[aria-label]").first.hover()
    assert f"{ALIAS} explains" in page.locator("#tip").inner_text()


def test_every_chart_is_in_the_page_and_saved_twice(folder):
    kinds = ["sensitivity", "heat", "cost", "curves", "diagnostics"]
    names = ["effects", "tuned", "ranks", "importance", "critical-difference", "similarity"]
    names += [f"{stem}-{kind}" for stem in ("1-Cora", "2-i") for kind in kinds]
    page = (folder / "report.html").read_text()
    for name in names:
        svg = (folder / f"report/figures/{name}.svg").read_text()
        assert svg in page
        assert "NaN" not in svg
        assert "mark-" in ElementTree.tostring(ElementTree.fromstring(svg), "unicode")
        assert (folder / f"report/figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_latex_compiles(folder, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    bodies = [path.read_text() for path in (folder / "report/tables").glob("*.tex")]
    assert len(bodies) == 4
    lines = [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *bodies]
    (tmp_path / "paper.tex").write_text("\n".join([*lines, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_spreadsheets_get_no_formula(folder):
    for path in [*folder.glob("report/tables/*.csv"), *folder.glob("agg/*.csv")]:
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not any(cell.startswith("=") for cell in cells)
    assert "'=1+1" in (folder / "report/tables/results.csv").read_text()


def test_the_optimistic_table_says_so(folder):
    assert "Optimistic" in (folder / "report/tables/optimistic.tex").read_text()
    assert "Optimistic" not in (folder / "report/tables/results.tex").read_text()


@pytest.mark.parametrize(("standard_error", "spread"), [(False, "1.41"), (True, "1.00")])
def test_paper_table(make_study, standard_error, spread):
    def score(aliases, r):
        level = {"a_1": 0.7, "b|*": 0.9, "c": 0.8}[aliases["head"]] + 0.02 * r
        if (aliases["head"], r) != ("a_1", 1):
            return (0.9, level) if aliases["lr"] == 1 else (0.1, 1.0)

    grid = [{"dataset": ["Cora"], "head": ["a_1", "b|*", "c"], "lr": [1, 2]}]
    study = make_study([*grid, {"dataset": ["Texas"], "head": ["c"], "lr": [1]}], 2, score)
    table = tables.paper_table(study, find_methods(study), standard_error)
    assert formats.to_markdown(table).decode().splitlines()[:5] == [
        "| head | Cora | Texas |",
        "| --- | ---: | ---: |",
        "| a_1 | 70.00† | not run |",
        rf"| b\|\* | **91.00 ± {spread}** | not run |",
        f"| c | <ins>81.00 ± {spread}</ins> | **81.00 ± {spread}** |",
    ]
    assert rf"\textbf{{91.00 \ensuremath{{\pm}} {spread}}}" in formats.to_latex(table, "x").decode()
    assert "Chosen on validation: lr." in table.caption


@pytest.mark.parametrize(
    ("grid", "repeat", "outcome", "phrase"),
    [
        ({"head": "ab"}, 1, lambda a, r: {}, "no test is possible"),
        ({"head": "ab"}, 2, lambda a, r: None, "still running"),
        ({"head": "ab"}, 2, lambda a, r: {} if a["head"] == "a" else None, "2 missing"),
        ({"dataset": "AB"}, 2, lambda a, r: {} if a["dataset"] == "A" else None, "no result"),
        ({"head": "ab"}, 2, lambda a, r: {"test": ()}, "no test split"),
        ({"head": "ab"}, 3, lambda a, r: {"split_scheme": "kfold"}, "score is optimistic"),
        ({"a": [1, 2], "b": [1, 2, 3]}, 2, lambda a, r: None if a["a"] + a["b"] > 2 else {}, "10"),
        ({}, 2, lambda a, r: {}, "60.00"),
    ],
)
def test_thin_and_unfinished_grids(tmp_path, grids, grid, repeat, outcome, phrase):
    grids.write(tmp_path, grids.plan(grid, repeat, single=not grid), outcome)
    page = write_report(tmp_path).read_text().partition("<main>")[2].partition("</main>")[0]
    assert phrase in page
    assert not any(word in page for word in (">nan", " nan", "NaN"))


def test_stock_folder(tmp_path, grids, capsys):
    for name, level in [("gcn-l=2", 0.6), ("gat-l=2", 0.7)]:
        for number in range(3):
            test = level + level * number / 100
            grids.write_stock(tmp_path / "stock" / name, [0.1, level], test, number=number)
    assert main(["report", tmp_path / "stock", "--out", tmp_path / "out"]) == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "final weights" in page
    assert "<code>config=gcn</code>, against <code>gat</code>, hurts on Cora." in page
    assert main(["report", tmp_path / "stock", "--optimistic"]) == 2
    assert "test scores for each epoch" in capsys.readouterr().err


def test_only_an_earlier_reports_files_are_removed(tmp_path, grids):
    grids.write(tmp_path, grids.plan({}, single=True))
    write_report(tmp_path, optimistic=True)
    (tmp_path / "report/tables/mine.tex").touch()
    write_report(tmp_path)
    assert {path.stem for path in tmp_path.glob("report/tables/*.tex")} == {"results", "mine"}


def test_charts_are_saved(tmp_path):
    chart = {"data": {"values": [{"x": 1}]}, "mark": "point", "encoding": {"x": {"field": "x"}}}
    drawn, failure = save_charts({"one": chart, "two": {"mark": "none"}}, tmp_path / "new")
    assert drawn == ["one"] and "renderer stopped" in failure
    assert (tmp_path / "new/one.pdf").read_bytes().startswith(b"%PDF")


def test_torch_is_not_imported():
    code = "import sys, graphgym_ext.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
