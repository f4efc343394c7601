"""Intervals cover the sampling of test items. `benchmarks/verdicts*.py` run these at length."""

import io
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from graphgym_ext.report import Study, compare, wording
from graphgym_ext.results import ResultStore
from graphgym_ext.results.uncertainty import from_items

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def influences(values, tests):
    size = values.shape[1]
    effects = (values - values.mean(1, keepdims=True)) / (size * (size - 1)) ** 0.5
    return list(zip(tests, effects, strict=True))


@given(st.integers(0, 99), st.integers(2, 6))
def test_runs_that_agree_on_every_item_give_the_paired_test_over_items(seed, runs):
    values = np.random.default_rng(seed).normal(0.1, 1, 400)
    repeated = np.tile(values, (runs, 1))
    found = from_items(repeated.mean(1), influences(repeated, [np.arange(400)] * runs))
    assert found.error == pytest.approx(stats.sem(values))
    assert found.p() == pytest.approx(stats.ttest_1samp(values, 0).pvalue, abs=0.002)


def test_one_pass_of_folds_gives_the_plain_t_test():
    values = np.random.default_rng(0).normal(size=(10, 30)) + np.arange(10)[:, None] / 5 - 0.5
    found = from_items(values.mean(1), influences(values, np.arange(300).reshape(10, 30)))
    assert found.p() == pytest.approx(stats.ttest_1samp(values.mean(1), 0).pvalue)


@pytest.fixture
def stored(tmp_path, grids):
    """Stores [2, runs, items] hits on a fixed split, and compares the two methods."""

    def stored(hits, constant=0.3, together=1):
        plan = grids.plan({"head": "ab"}, hits.shape[1])
        with ResultStore(tmp_path) as store:
            store.adopt(plan)
            for design, own in zip(plan.designs, hits, strict=True):
                effects = influences(own, [np.arange(hits.shape[2])] * len(own))
                for run, right, (unit, effect) in zip(design.runs, own, effects, strict=True):
                    figures = {"item_se": np.linalg.norm(effect), "constant": constant}
                    result = grids.result(design, run, (0.5,), (right.mean(),), **figures)
                    np.savez(
                        content := io.BytesIO(),
                        unit=unit,
                        influence=effect,
                        region=unit // together,
                    )
                    result.predictions = content.getvalue()
                    store.write(result)
        return compare(Study(tmp_path))[0]

    return stored


def lucky_items():
    """The second method wins 30 items and loses 20 in every run, as equals often would."""
    hits = (np.random.default_rng(0).random((2, 20, 1000)) < 0.998) * 1.0
    hits[0, :, :30] = hits[1, :, 30:50] = 0
    return hits


def test_luck_with_the_test_items_is_no_effect_and_seeds_cannot_settle_it(stored):
    hits = lucky_items()
    c = stored(hits)
    assert stats.ttest_rel(*hits.mean(2)).pvalue < 1e-9
    assert c.verdict == "not distinguishable"
    assert c.p == pytest.approx(2 * stats.norm.sf(10 / 50**0.5), abs=0.02)
    assert "only more test data" in wording.advice(c)


def test_neighbours_that_err_together_count_once(stored):
    c = stored(lucky_items().repeat(4, axis=2), together=4)
    assert c.p == pytest.approx(2 * stats.norm.sf(10 / 50**0.5), abs=0.02)


def test_noisy_training_asks_for_more_seeds(stored):
    c = stored((np.random.default_rng(1).random((2, 3, 1000)) < 0.8) * 1.0)
    assert wording.advice(c).startswith("more seeds would help")


def test_no_verdict_between_models_that_learned_nothing(stored):
    hits = np.ones((2, 3, 1000))
    hits[0, :, :300] = hits[1, :, :100] = 0
    c = stored(hits, constant=0.9)
    assert c.p < 0.001 and c.verdict == "no verdict"


@pytest.mark.parametrize("name", ["fixed", "few-label", "10-fold", "repeated 10-fold"])
def test_simulated_studies(name):
    simulation = runpy.run_path(str(BENCHMARKS / "verdicts.py"))
    setting = simulation["SETTINGS"][name]
    runs = 30 if name.startswith("repeated") else 10
    found = simulation["rates"](replace(setting, runs=(runs,)), 120)
    # Of 120 studies at 5%, over 13 happen less than once in 300.
    assert max(cell["false"] for cell in found.values()) <= 13 / 120
    assert min(cell["covered"] for cell in found.values()) >= 107 / 120
    assert found["accuracy", runs]["found"] >= (0.45 if name == "10-fold" else 0.7)
    if name == "fixed":
        assert found["accuracy", runs]["t-test"] > 0.2


def test_real_trainings_of_two_equal_methods(tmp_path):
    trainings = runpy.run_path(str(BENCHMARKS / "verdicts_trained.py"))
    found = trainings["study_all"]("fixed", "auc", 12, tmp_path, runs=8)
    assert len(found) == 12 and all(c.counts_items for c in found)
    assert sum(c.p <= 0.05 for c in found) <= 2
    with np.load(next(tmp_path.rglob("predictions.npz"))) as kept:
        assert (kept["region"] == kept["test_item"] // 2).all()  # Its nodes are joined in pairs.
