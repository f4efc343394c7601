"""The search's decisions, on made-up learning curves."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphgym_ext.config.template import resolve
from graphgym_ext.report.search import Tuned
from graphgym_ext.results.search import CHOICE, Range, Score, Search
from graphgym_ext.study.search.halving import Halving, Proposals, most_epochs, pause_epoch

RATE = Range("optim.base_lr", "lr", "loguniform", [1e-4, 1e-1])
DROP = Range("gnn.dropout", "drop", "uniform", [0.0, 1.0], (False, True))
ACT = Range("gnn.act", "act", CHOICE, ["relu", "elu"])
CONFIG = resolve({})


def search(curve, trials, seed=0, adaptive=True, higher=True):
    proposals = Proposals([RATE, DROP, ACT], seed, adaptive)
    halving, asked, over = Halving(proposals, trials, higher), [], []
    while wanted := halving.wanted:
        asked += wanted
        assert not {trial for trial, _ in wanted} & set(over)
        epochs = [pause_epoch(CONFIG, rung) for _, rung in wanted]
        over += halving.advance(
            [
                Score("complete" if e == 200 else "paused", e, curve(proposals.trials[t], e), 0.0)
                for (t, _), e in zip(wanted, epochs, strict=True)
            ]
        )
    return SimpleNamespace(
        trials=proposals.trials,
        best=proposals.trials[halving.winner],
        asked=asked,
        over=over,
        halving=halving,
    )


def bowl(keys, epochs):
    return -((keys["gnn.dropout"] - 0.3) ** 2) - 1 / epochs


@given(st.integers(1, 40), st.integers(0, 9), st.booleans())
def test_every_trial_starts_once_and_the_cost_is_bounded(trials, seed, adaptive):
    found = search(bowl, trials, seed, adaptive)
    assert len(found.trials) == trials and len(set(found.asked)) == len(found.asked)
    assert sorted(trial for trial, rung in found.asked if rung == 0) == list(range(trials))
    assert sum(scores[-1].epochs for scores in found.halving.scores) <= most_epochs(CONFIG, trials)
    assert found.halving.scores[found.halving.winner][-1].epochs == 200
    assert all(1e-4 <= keys["optim.base_lr"] <= 0.1 for keys in found.trials)


@given(st.integers(1, 30), st.integers(1, 20))
def test_more_trials_keep_the_earlier_ones_and_need_none_that_was_discarded(trials, more):
    few, many = search(bowl, trials), search(bowl, trials + more)
    assert many.trials[:trials] == few.trials
    assert not {trial for trial, _ in set(many.asked) - set(few.asked)} & set(few.over)


def test_it_learns_on_one_split_and_never_on_several():
    def distance(adaptive, curve=bowl):
        late = [t for seed in range(5) for t in search(curve, 48, seed, adaptive).trials[24:]]
        return np.mean([abs(keys["gnn.dropout"] - 0.3) for keys in late])

    assert distance(True) < 0.6 * distance(False)
    assert distance(False) == distance(False, lambda keys, epochs: -bowl(keys, epochs))


def test_lower_may_be_better():
    found = search(lambda keys, epochs: -bowl(keys, epochs), 24, higher=False)
    assert found.best == search(bowl, 24).best and abs(found.best["gnn.dropout"] - 0.3) < 0.1


def test_slow_starters_win_where_they_end_best():
    def curve(keys, epochs):
        """High rates lead for 40 epochs and level off. The best at the end is near 0.002."""
        rate = keys["optim.base_lr"]
        return (0.6 - 0.05 * math.log10(rate)) * (1 - math.exp(-12 * rate * epochs))

    rates = [search(curve, 36, seed, adaptive=False).best["optim.base_lr"] for seed in range(5)]
    assert max(rates) < 0.004
    assert max(np.geomspace(1e-4, 0.1), key=lambda r: curve({"optim.base_lr": r}, 12)) > 0.02


@pytest.mark.parametrize(
    ("keys", "epochs"),
    [
        ({}, [12, 36, 100, 200]),
        (
            {"optim.scheduler": "cosine_with_warmup", "optim.num_warmup_epochs": 100},
            [106, 118, 150, 200],
        ),
        ({"optim.max_epoch": 1000, "train.patience": 50}, [12, 36, 100, 1000]),
        ({"train.eval_period": 25}, [25, 50, 100, 200]),
        ({"optim.max_epoch": 3}, [3, 3, 3, 3]),
    ],
)
def test_rungs(keys, epochs):
    assert [pause_epoch(resolve(keys), rung) for rung in range(4)] == epochs


def test_edges():
    assert [RATE.edge(v) for v in (1.2e-4, 3e-3, 0.09)] == ["low", None, "high"]
    assert [DROP.edge(0.0), ACT.edge("relu")] == [None, None]
    widths = Range("gnn.dim_inner", "width", CHOICE, [8, 16, 512])
    assert list(map(widths.edge, widths.values)) == ["low", None, "high"]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_expected_best_is_the_mean_over_all_subsets(sign):
    values = np.random.default_rng(0).random((2, 6))
    scores = [[Score("paused", 1, value) for value in row] for row in values]
    tuned = Tuned(
        SimpleNamespace(sign=sign, scale=100), "", Search([], "", True, [0, 1], [], scores)
    )
    best = max if sign == 1 else min
    expected = [
        np.mean([best(c) for row in values for c in combinations(row, n)]) for n in range(1, 7)
    ]
    np.testing.assert_allclose(tuned.expected_best(), 100 * np.array(expected))


def test_the_key_that_decides_is_the_most_important():
    found = search(bowl, 48, adaptive=False)
    scores = [[Score("paused", 1, bowl(keys, 9)) for keys in found.trials]]
    outcome = Search([RATE, DROP, ACT], "", True, [0], found.trials, scores)
    assert Tuned(SimpleNamespace(sign=1, scale=1), "", outcome).importances()["drop"] > 0.6
