"""Runs what the docs show.

A page's `bash` and `python` blocks run in order in a scratch folder, and a block that begins with
`# file: name` is saved there. Those that begin with `# %%` are the cells of a notebook, which
runs in one Jupyter kernel. Blocks that need a download, a cluster or hours are `sh` or `py`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNERS = {"bash": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def runnable(page):
    return any(language in RUNNERS for language, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    for folder in ("configs", "run"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    cells = []
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, text in BLOCK.findall(page.read_text()):
        if name := re.match(r"# file: (\S+)\n", text):
            file = tmp_path / name[1]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text[name.end() :])
        elif text.startswith("# %%"):
            cells.append(nbformat.v4.new_code_cell(text))
        elif language in RUNNERS:
            done = subprocess.run(
                [*RUNNERS[language], text],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{text}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    if cells:
        notebook = nbformat.v4.new_notebook(cells=cells)
        nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
        shown = [out.get("data", {}) for cell in notebook.cells for out in cell.outputs]
        assert any("against" in data.get("text/html", "") for data in shown), "no findings inline"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
