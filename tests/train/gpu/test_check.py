"""`graphgym-ext check`."""

import re
import tomllib
from pathlib import Path

import pytest
import torch

from graphgym_ext.analysis import machine
from graphgym_ext.cli import main
from graphgym_ext.train.optimizer import StackedOptimizer


@pytest.fixture
def check(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def check(*words, only=None):
        if only:
            monkeypatch.setattr(machine, "DESIGNS", {only: machine.DESIGNS[only]})
        return main(["check", "--seconds", "0", *words]), capsys.readouterr().out

    return check


def test_every_path_agrees_here(check):
    code, said = check()
    assert (code, said.count(" agrees ")) == (0, 14), said
    assert len(re.findall(r"\d\.\dx$", said, re.M)) == 14


def test_on_a_card_it_names_the_kernels(check, card, monkeypatch):
    monkeypatch.setitem(machine._STACK, "cuda", 3)
    with card():
        code, said = check(only="GCN + LEDF")
    assert (code, said.count(" agrees ")) == (0, 3) and "9 of 9 are right" in said, said


def test_a_path_that_learns_otherwise_is_found(check, monkeypatch):
    step = StackedOptimizer.step
    monkeypatch.setattr(StackedOptimizer, "step", lambda s, grad, rate: step(s, grad, rate * 0.8))
    code, said = check("--accelerator", "cpu", only="GAT")
    assert (code, said.count(" agrees "), said.count(" DIFFERS ")) == (1, 1, 2), said


def test_a_path_that_fails_is_named_with_its_error(check, monkeypatch):
    monkeypatch.setattr(StackedOptimizer, "step", lambda *_: torch.ones(2) @ torch.ones(3))
    code, said = check("--accelerator", "cpu", only="GAT")
    assert code == 1 and "GAT, stacked: RuntimeError" in said


def test_missing_extras_are_named(check, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert {*machine.EXTRAS, "dev"} == set(project["optional-dependencies"])
    monkeypatch.setattr(machine, "EXTRAS", {"ray": ["no_such_package"], "ogb": ["json"]})
    assert 'pip install ".[ray]"' in check("--accelerator", "cpu", only="GAT")[1]
