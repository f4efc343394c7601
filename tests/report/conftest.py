import runpy
import shutil
from pathlib import Path

import pytest

from graphgym_ext.report import Study

grids = runpy.run_path(str(Path(__file__).parents[1] / "results/conftest.py"))["grids"]


@pytest.fixture
def make_study(tmp_path_factory, grids):
    """`score(aliases, repeat)` gives a run's (val, test), or its fields, or None if missing."""

    def make(grid, repeat, score=lambda *_: (0.5, 0.5), defaults=None, split_mode=None, **fields):
        def outcome(aliases, r):
            found = score(aliases, r)
            if isinstance(found, tuple):
                return {"val": found[:1], "test": found[1:], **fields}
            return found

        folder, plan = tmp_path_factory.mktemp("grid"), grids.plan(grid, repeat)
        plan.keys = {alias: f"gnn.{alias}" for alias in defaults or {}}
        for design in plan.designs:
            design.config["dataset"]["split_mode"] = split_mode
            design.config["gnn"] = (defaults or {}) | design.config["gnn"]
        grids.write(folder, plan, outcome)
        return Study(folder)

    return make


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
