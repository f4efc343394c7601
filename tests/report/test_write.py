import csv
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from graphgym_ext.cli import main
from graphgym_ext.errors import InputError
from graphgym_ext.report import formats, paper, save_charts, write_report
from graphgym_ext.report.methods import find_methods

# Names that mean something to HTML, Vega, LaTeX, Markdown, a spreadsheet or a shell.
TAG = "</script><img src=x onerror=alert(1)>"
NAMES = ["node", TAG, "=1+1", "[a]_b&%$#{x}~^\\|*'\" α数\x07"]
ALIAS = "he.ad[0]"
OVERFLOWING = """parts => [...document.querySelectorAll(parts)]
    .filter(part => part.getBoundingClientRect().right > innerWidth + 1)
    .map(part => part.textContent.slice(0, 40))"""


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


def test_findings_come_first_and_names_stay_text(folder, visit):
    page = visit(folder / "report.html")
    first = page.locator(".finding .claim").first.inner_text()
    assert first.startswith(f"{ALIAS}={TAG}, against node, helps on Cora and <i> (on these test")
    findings = page.locator("#findings").inner_text()
    assert "2 failed" in findings
    assert "training noise only" in findings
    assert "MemoryError: <b>full</b>" in page.locator("#trouble").inner_text()
    assert page.locator("img, i, b").count() == 0
    assert page.locator("#effects svg text", has_text=f"{TAG}, against").count() == 1


def test_tables_sort_and_filter(folder, visit):
    board = visit(folder / "report.html").locator(".problem").first
    rows = board.locator("tbody tr:visible")
    assert rows.count() == 15
    board.get_by_text("Show more").click()
    for expected in (["2,000"] * 12 + ["16,000"] * 12, ["16,000"] * 12 + ["2,000"] * 12):
        board.get_by_role("button", name="parameters").click()
        assert rows.locator("td:nth-child(6)").all_inner_texts() == expected
    board.get_by_label("Filter").fill("NODE k=16")
    assert rows.count() == 3


def test_a_design_shows_its_config_and_command(folder, visit):
    page = visit(folder / "report.html")
    page.locator(".tabs a").last.click()
    page.locator("#dataset-2").wait_for()
    board = page.locator(".problem:visible")
    board.get_by_label("Filter").fill("onerror lr=0.1 k=16")
    board.locator("tbody button:visible").click()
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
    names = ["effects", "ranks", "importance", "critical-difference", "similarity"]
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
    assert len(bodies) == 5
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
    table = paper.paper_table(study, find_methods(study), standard_error)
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
        (
            {"head": "ab", "lr": [1, 2]},
            3,
            lambda a, r: {"split_scheme": "kfold"},
            "score is optimistic",
        ),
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
    assert "config=gcn, against gat, hurts on Cora (on these test items only)." in page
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


def test_the_page_prints_whole(folder, visit):
    page = visit(folder / "report.html")
    page.locator(".problem:visible").get_by_label("Filter").fill("k=16")
    page.set_viewport_size({"width": 700, "height": 900})
    page.emulate_media(media="print")
    assert page.locator(".problem tbody tr:visible").count() == 48
    assert page.locator("tr:visible").count() == page.locator("tr").count()
    assert page.evaluate(OVERFLOWING, "td, th, .finding li, svg.marks") == []


def test_a_narrow_window_cuts_off_no_verdict(folder, visit):
    page = visit(folder / "report.html")
    for width, parts in (700, "td, th, .finding li, svg.marks"), (360, ".finding li, svg.marks"):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(OVERFLOWING, parts) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_keeps_its_place(folder, visit):
    page = visit(folder / "report.html")
    page.locator(".tabs a").last.click()
    page.locator("#dataset-2").wait_for()
    page.locator(".problem:visible").get_by_label("Filter").fill("k=16")
    page.locator('[id="2-i-cost"]').get_by_text("Link").click()
    link = page.url
    page.goto("about:blank")
    page.go_back()
    assert page.locator(".problem:visible").get_attribute("data-name") == "<i>"
    assert page.locator(".problem:visible").get_by_label("Filter").input_value() == "k=16"
    other = visit(folder / "report.html")
    other.goto("about:blank")
    other.goto(link)
    assert other.locator('[id="2-i-cost"]').is_visible()
    for number, name in enumerate(["Cora", "<i>"], 1):
        figures = other.locator(f"#dataset-{number} figure").all()
        assert figures and all(f": {name}" in figure.text_content() for figure in figures)


def test_a_filter_on_a_choice_is_exact(tmp_path, grids, visit):
    grids.write(tmp_path, grids.plan({"backbone": ["gcn", "gcnii"], "dim": [16, 160]}))
    board = visit(write_report(tmp_path)).locator(".problem")
    for words, rows in ("dim=16", 2), ("backbone=gcn", 2), ("backbone=gcn dim=16", 1), ("gcn", 4):
        board.get_by_label("Filter").fill(words)
        assert board.locator("tbody tr:visible").count() == rows


def test_the_page_works_when_sent_alone(folder, visit, tmp_path):
    page = visit(Path(shutil.copy(folder / "report.html", tmp_path)))
    links = page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))")
    assert all(link.startswith(("#", "data:", "blob:")) for link in links)
    for label, name in ("LaTeX", "tables/results.tex"), ("PDF", "figures/effects.pdf"):
        with page.expect_download() as download:
            page.get_by_text(label, exact=True).first.click()
        assert Path(download.value.path()).read_bytes() == (folder / "report" / name).read_bytes()
    with page.expect_download() as download:
        page.get_by_text("SVG", exact=True).first.click()
    assert ElementTree.parse(download.value.path()).getroot().tag.endswith("svg")


def test_the_rerun_command_is_reached_by_keyboard(folder, visit):
    page = visit(folder / "report.html")
    page.locator(".problem:visible th button").last.focus()
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("getSelection().toString()").startswith("graphgym-ext train")


def test_intervals_hold_only_possible_values(tmp_path, grids, visit):
    scores = {"a": (0.05, 0.9), "b": (0.95, 0.1)}
    grids.write(
        tmp_path,
        grids.plan({"head": "ab"}),
        lambda a, r: {"val": (0.5,), "test": (scores[a["head"]][r],)},
    )
    text = visit(write_report(tmp_path)).locator("#findings").inner_text()
    assert "0.00 to 100.00" in text and "−100.00 to +100.00" in text


def test_a_tuned_method_has_one_score(tmp_path, grids, visit):
    """Each fold chooses another design, so neither design's own mean is the method's score."""

    def outcome(aliases, r):
        good = aliases["lr"] == r + 1
        return {"val": (0.4 + 0.1 * good,), "test": (0.6 + 0.2 * good,), "split_scheme": "kfold"}

    grids.write(tmp_path, grids.plan({"head": "ab", "lr": [1, 2]}), outcome)
    page = visit(write_report(tmp_path))
    assert "80.00 against 80.00" in page.locator("#findings").inner_text()
    assert "80.00 ± 0.00" in page.locator("#results").inner_text()
    assert "70.00" not in " ".join(page.locator("table").all_inner_texts())


@pytest.mark.parametrize("separator", [",", ";"])
def test_published_figures_stand_beside_ours(tmp_path, grids, visit, separator):
    grids.write(tmp_path, grids.plan({"net": "xy", "head": "ab"}))
    rows = "Dataset,Method,Score\ncora,head=b net=x,81.5\nCora,<b>Theirs,85.5\n"
    (tmp_path / "p.csv").write_text(rows.replace(",", separator), "utf-8-sig")
    assert main(["report", tmp_path, "--published", tmp_path / "p.csv"]) == 0
    shown = visit(tmp_path / "report.html").locator("#results tbody tr").all_inner_texts()
    assert [" ".join(row.split()) for row in shown[1::3]] == [
        "x b 60.00 ± 0.00 (81.5)",
        "<b>Theirs (85.5)",
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Corra,head=a,80", "Did you mean Cora"),
        ("Cora,head=c,80", "no such method"),
        ("Cora,head=a,0.8", r"accuracy \(%\)"),
        ("Cora,head=a,80,5", "more cells"),
    ],
)
def test_published_figures_that_could_be_misread_are_refused(tmp_path, grids, row, cause):
    grids.write(tmp_path, grids.plan({"head": "ab"}))
    (tmp_path / "p.csv").write_text(f"dataset,method,score\n{row}")
    with pytest.raises(InputError, match=cause):
        write_report(tmp_path, published=tmp_path / "p.csv")


def test_a_partial_mean_is_never_bold(make_study):
    def score(aliases, r):
        return (0.5, 0.6) if aliases["head"] == "a" else None if r else (0.5, 0.9)

    study = make_study({"head": "ab"}, 2, score)
    text = formats.to_markdown(paper.paper_table(study, find_methods(study), False)).decode()
    assert "| b | 90.00† |" in text and "**60.00" in text


def test_charts_that_cannot_be_drawn_cost_nothing_else(tmp_path, grids, visit):
    grids.write(tmp_path, grids.plan({"head": "ab"}))
    limited = 'ulimit -v 6000000; exec "$0" -m graphgym_ext report "$1"'
    done = subprocess.run(["bash", "-c", limited, sys.executable, tmp_path], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "report/tables/results.tex").exists()
    page = visit(tmp_path / "report.html")
    assert "head=b, against a" in page.locator("#findings").inner_text()
    assert page.locator("svg").count() or "Charts are missing" in page.content()


def test_one_chart_that_fails_leaves_the_others(tmp_path, grids, monkeypatch):
    grids.write(tmp_path, grids.plan({"head": "ab"}))
    monkeypatch.setattr("graphgym_ext.report.charts.overview.effects", lambda *_: 1 / 0)
    page = write_report(tmp_path).read_text()
    assert "ZeroDivisionError" in page and 'id="1-Cora-curves"' in page
