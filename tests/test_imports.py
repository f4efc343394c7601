"""Imports point one way, and the light packages stay light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import graphgym_ext

ROOT = Path(graphgym_ext.__file__).parent
WITH_GRAPHGYM = ["study", "analysis", "runner", "components", "compat", "config", "plugin"]
ORDER = ["cli", *WITH_GRAPHGYM, "report", "train", "results", "data", "transforms", "nn", "ops"]
MODULES = {"errors", "metrics", "terminal", "__version__"}


def imports_of(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_a_place():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(ORDER)


def test_any_module_can_be_imported_first():
    """That is so if no imports at the top of modules form a cycle."""
    needs = {}
    for path in ROOT.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        lines = [n for n in ast.parse(path.read_text()).body if isinstance(n, ast.ImportFrom)]
        needs[module] = {n.module for n in lines}
        needs[module] |= {f"{n.module}.{alias.name}" for n in lines for alias in n.names}
    assert "graphgym_ext.data.splits" in graphlib.TopologicalSorter(needs).static_order()


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_after_it(package):
    names = set(imports_of(package))
    ours = {name.split(".")[1] for name in names if name.startswith("graphgym_ext.")}
    allowed = ["report", "results"] if package == "report" else ORDER[ORDER.index(package) :]
    assert ours - MODULES <= set(allowed)
    if package in ("report", "results"):
        assert not {name for name in names if name.startswith("torch")}
    if package not in WITH_GRAPHGYM:
        assert not {name for name in names if name.startswith("torch_geometric.graphgym")}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import graphgym_ext.cli, graphgym_ext.results; graphgym_ext.cli.parsers()", "torch"),
        ("import graphgym_ext.nn, graphgym_ext.transforms", "torch_geometric.graphgym"),
    ],
)
def test_light_imports(code, absent):
    check = f"{code}; import sys; assert {absent!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("module", ["plugin.keys", "runner.loader", "components.dcc"])
def test_whichever_module_comes_first_everything_is_registered(module):
    check = "from torch_geometric.graphgym import cfg; cfg.ledf, cfg.dcc, cfg.model.budget"
    subprocess.run([sys.executable, "-c", f"import graphgym_ext.{module}; {check}"], check=True)
