import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from graphgym_ext.report import ranks
from graphgym_ext.report.charts.detail import pareto_front
from graphgym_ext.report.methods import find_methods


def test_values_are_ranked_within_complete_setups(make_study):
    val = {1: (0.9, 0.8, 0.7), 2: (0.1, 0.3, 0.3), 3: (0.5, None, 0.6)}

    def score(aliases, r):
        found = val[aliases["lr"]]["abc".index(aliases["act"])]
        return found and (found, 1 - found)

    table = ranks.choice_ranks(make_study({"lr": val, "act": "abc"}, 1, score), "act")
    assert table.to_dict("list") == {"a": [1, 3], "b": [2, 1.5], "c": [3, 1.5]}


def test_controlled_random_search_merges_repeated_designs(make_study):
    grid = [
        {"sample": ["act"], "act": "ab", "lr": [1]},
        {"sample": ["lr"], "act": "a", "lr": [1, 2]},
    ]
    study = make_study(grid, 2)
    assert list(study.choices) == ["act", "lr"]
    assert list(study.board["n"]) == [2, 2, 2]
    assert [len(ranks.choice_ranks(study, choice)) for choice in study.choices] == [1, 1]


def test_similarity_is_kendalls_tau(make_study):
    val = {"A": [1, 2, 3, 4], "B": [1, 2, 4, 3], "C": [4, 3, 2, 1]}
    grid = {"dataset": val, "n": range(4)}
    study = make_study(grid, 1, lambda a, _: (val[a["dataset"]][a["n"]] / 10, 0.5))
    assert list(ranks.similarity(study)["A"]) == pytest.approx([1, (5 - 1) / 6, -1])


@pytest.mark.parametrize("missing", [None, ("a", 1)])
def test_importance_matches_anova(make_study, missing):
    rng = np.random.default_rng(0)

    def score(a, _):
        value = 0.1 * a["lr"] + 0.05 * (a["act"] == "a") + rng.normal(0, 0.03)
        return None if (a["act"], a["lr"]) == missing else (value, 0.5)

    study = make_study({"act": "abc", "lr": [1, 2, 3, 4]}, 1, score)
    fit = ols("val ~ C(act) + C(lr)", study.runs).fit()
    expected = anova_lm(fit, typ=2)["sum_sq"].iloc[:2] / fit.centered_tss
    assert list(ranks.importance(study.problems[0]).values()) == pytest.approx(list(expected))


def test_critical_difference_matches_published_values():
    scores = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (14, 4)) + np.arange(4.0))
    found = ranks.CriticalDifference.of(scores)
    assert found.distance == pytest.approx(1.25, abs=0.005)  # 2.569 * sqrt(4 * 5 / (6 * 14))
    assert found.p == pytest.approx(stats.friedmanchisquare(*scores.to_numpy().T).pvalue)
    assert next(iter(found.ranks)) == 3


def test_groups_need_friedmans_test_first():
    order = {"a": 1.0, "b": 2.0, "c": 2.5, "d": 3.5, "e": 6.0}
    assert ranks.CriticalDifference(order, 9, 1.6, 0.01).groups == [(1, 2.5), (2, 3.5)]
    assert ranks.CriticalDifference(order, 9, 1.6, 0.2).groups == [(1, 6)]


def test_methods_are_the_named_choices(make_study):
    study = make_study({"lr": [1, 2], "head": "ab"}, 1)
    assert [m.name for m in find_methods(study)] == ["head=a", "head=b"]
    assert [m.designs for m in find_methods(study, ["lr"])] == [{"Cora": [0, 1]}, {"Cora": [2, 3]}]


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_pareto_front_matches_brute_force(points):
    points = list(points)
    beaten = [any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert list(~pareto_front(*np.array(points, float).T)) == beaten
