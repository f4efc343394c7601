import runpy
from pathlib import Path

import pytest

from graphgym_ext.report import Study

grids = runpy.run_path(str(Path(__file__).parents[1] / "results/conftest.py"))["grids"]


@pytest.fixture
def make_study(tmp_path_factory, grids):
    """`score(aliases, repeat)` gives a run's (val, test), or its fields, or None if missing."""

    def make(grid, repeat, score=lambda *_: (0.5, 0.5), defaults=None, **fields):
        def outcome(aliases, r):
            found = score(aliases, r)
            if isinstance(found, tuple):
                return {"val": found[:1], "test": found[1:], **fields}
            return found

        folder, plan = tmp_path_factory.mktemp("grid"), grids.plan(grid, repeat)
        plan.keys = {alias: f"gnn.{alias}" for alias in defaults or {}}
        for design in plan.designs:
            design.config["gnn"] = (defaults or {}) | design.config["gnn"]
        grids.write(folder, plan, outcome)
        return Study(folder)

    return make
