import numpy as np
import pytest
from scipy import stats

from graphgym_ext.errors import InputError
from graphgym_ext.report import compare, comparisons
from graphgym_ext.report.methods import chosen_on_test
from graphgym_ext.report.study import mean

# Student's sleep data (1908): extra hours under two drugs. R gives t = 4.0621, p = 0.002833.
SLEEP = {
    "a": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    "b": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
}


def sleep(aliases, r):
    return 0.5, 0.5 + SLEEP[aliases["head"]][r] / 100


def paired(study, choice=None, **baseline):
    return [c for c in compare(study, baseline) if not c.tuned and choice in (None, c.choice)]


def correlated(rng, shape, rho):
    """Unit noise whose repeats, on the last axis, have the correlation rho."""
    shared = rng.normal(size=(*shape[:-1], 1))
    return rho**0.5 * shared + (1 - rho) ** 0.5 * rng.normal(size=shape)


def test_paired_t_test_matches_the_worked_example(make_study):
    (c,) = compare(make_study({"head": "ab"}, 10, sleep))
    assert (c.value, c.baseline, c.verdict) == ("b", "a", "helps")
    assert (c.wins, c.losses, c.n) == (9, 0, 10)
    assert c.p == pytest.approx(0.002833, abs=1e-6)
    interval = c.difference - c.half_width, c.difference + c.half_width
    assert interval == pytest.approx((0.7001142, 2.4598858))


def test_folds_use_the_nadeau_bengio_variance(make_study):
    (c,) = compare(make_study({"head": "ab"}, 10, sleep, split_scheme="kfold"))
    t = 4.0621277 * (0.1 / (0.1 + 1 / 9)) ** 0.5
    assert c.p == pytest.approx(2 * stats.t.sf(t, 9))


def test_seeds_on_the_same_split_are_one_observation(make_study):
    def score(aliases, r):
        test = sleep(aliases, r)[1:]
        return {"val": (0.5,), "test": test, "split_scheme": "multiple", "split_index": r % 5}

    (c,) = compare(make_study({"head": "ab"}, 10, score))
    assert (c.n, c.difference) == (5, pytest.approx(1.58))


def test_baseline_and_direction(make_study):
    study = make_study({"head": "ab"}, 10, sleep, metric="mae", higher_is_better=False)
    assert [c.verdict for c in paired(study)] == ["hurts"]
    (c,) = paired(study, head="B")
    assert (c.value, c.verdict, c.wins, c.difference) == ("a", "helps", 9, pytest.approx(-0.0158))
    with pytest.raises(InputError, match="Did you mean head"):
        paired(study, haed="a")
    with pytest.raises(InputError, match="no value 'c'"):
        paired(study, head="c")


def test_baselines_are_read_as_typed(make_study):
    study = make_study({"lr": [0.1, 0.01], "bn": [False, True]}, 1)
    assert [c.baseline for c in paired(study, lr="1e-2", bn="true")] == ["0.01", "True"]


def test_other_choices_are_averaged_before_the_test(make_study):
    c, *_ = compare(make_study({"head": "ab", "lr": [1, 2, 3]}, 10, sleep))
    assert (c.n, c.p) == (10, pytest.approx(0.002833, abs=1e-6))


def test_an_effect_that_depends_on_another_choice_says_so(make_study):
    def score(aliases, r):
        return 0.5, sleep(aliases, r)[1] + 0.2 * (aliases["head"] + aliases["net"] == "by")

    (c,) = paired(make_study({"head": "ab", "lr": [1, 2], "net": "xy"}, 10, score), "head")
    assert c.extremes == pytest.approx({"net=x": 1.58, "net=y": 21.58})
    assert paired(make_study({"head": "ab", "net": "xy"}, 10, sleep), "head")[0].extremes == {}


def test_holm_spans_datasets_and_choices(make_study):
    study = make_study({"dataset": ["Cora", "Texas"], "head": "ab", "lr": [1, 2]}, 10, sleep)
    found = compare(study)
    assert len(found) == 8
    assert min(c.p_holm for c in found) == pytest.approx(8 * 0.002833, abs=1e-5)


def test_one_seed_allows_no_test(make_study):
    (c,) = compare(make_study({"head": "ab"}, 1, sleep))
    assert (c.verdict, c.difference) == ("no test is possible", pytest.approx(1.2))


@pytest.mark.parametrize(("more", "p"), [(1, stats.binomtest(3, 3).pvalue), (0, 1)])
def test_equal_differences_are_not_certainty(make_study, more, p):
    def score(aliases, r):
        return 0.5, float(np.float32((20 + 3 * r + more * (aliases["head"] == "b")) / 37))

    (c,) = compare(make_study({"head": "ab"}, 3, score))
    assert (c.p, c.wins) == (p, 3 * more)


def test_a_lost_run_takes_its_partner_out_and_is_counted(make_study):
    def score(aliases, r):
        if (aliases["head"], aliases["lr"]) == ("b", 1):
            return {"status": "diverged"}
        return 0.5, 0.1 * aliases["lr"] + 0.01 * (aliases["head"] == "b")

    (c,) = paired(make_study({"head": "ab", "lr": [1, 5]}, 2, score), "head")
    assert (c.difference, c.lost) == (pytest.approx(1), 2)


def test_ablation_blocks_are_paired_with_the_full_model(make_study):
    def score(aliases, r):
        return 0.5, 0.6 + 0.2 * (aliases["model"] == "adc") - 0.03 * ("assign" in aliases)

    grid = [{"model": ["gin", "adc"]}, {"model": ["adc"], "assign": ["softmax"]}]
    for defaults, base in [({"assign": "sinkhorn"}, "sinkhorn"), (None, "default")]:
        model, assign = paired(make_study(grid, 2, score, defaults))
        assert (model.difference, assign.difference) == pytest.approx((20, -3))
        assert assign.baseline == base


def test_a_methods_own_settings_are_compared_within_it(make_study):
    grid = [{"method": ["alone"], "drop": [0.2, 0.5]}, {"method": ["ledf"], "q": [1, 4]}]
    found = compare(make_study(grid, 2, defaults={"drop": 0.5, "q": 10}))
    assert [(c.choice, c.value, c.baseline, c.designs) for c in found] == [
        ("method", "ledf", "alone", (2, 1)),
        ("method", "ledf", "alone", (2, 2)),
        ("drop", "0.5", "0.2", (1, 1)),
        ("q", "4", "1", (1, 1)),
    ]


def test_choices_that_change_together_are_named(make_study):
    study = make_study([{"head": "a", "lr": [1]}, {"head": "b", "lr": [2]}], 2)
    assert paired(study, "head")[0].together_with == ["lr"]


@pytest.mark.parametrize(("scheme", "rho"), [("fixed", 0), ("kfold", 0.1)])
def test_false_alarms_stay_at_five_percent(make_study, scheme, rho):
    study = make_study({"head": "ab", "act": "xyz"}, 10, split_scheme=scheme)
    (problem,), rng = study.problems, np.random.default_rng(0)

    def alarm_rate():
        alarms = []
        for _ in range(500):
            problem.val, problem.test = correlated(rng, (2, 6, 10), rho)
            alarms.append(any(c.p_holm <= comparisons.ALPHA for c in compare(study)))
        return np.mean(alarms)

    assert 0.015 < alarm_rate() < 0.07
    if rho:  # The simulation is harsh enough to catch a missing correction.
        problem.overlap = 0
        assert alarm_rate() > 0.12


def test_a_planted_effect_is_found_at_its_size(make_study):
    study = make_study({"head": "ab", "act": "xyz"}, 10, split_scheme="kfold")
    (problem,), rng, found = study.problems, np.random.default_rng(0), []
    for _ in range(300):
        planted = 2.0 * (problem.values["head"] == "b")[:, None] + 3 * rng.normal(size=10)
        problem.val, problem.test = planted + correlated(rng, (2, 6, 10), 0.1)
        found += paired(study, "head")
    assert np.mean([c.difference for c in found]) == pytest.approx(2, abs=0.06)
    assert 0.92 < np.mean([abs(c.difference - 2) < c.half_width for c in found]) < 0.98
    assert np.mean([c.verdict == "helps" for c in found]) > 0.85


def test_best_tuned_of_fifty_scores_chance_on_random_labels(make_study):
    (problem,) = make_study({"n": range(50)}, 10, split_scheme="kfold").problems
    rng, designs, fair, leaky = np.random.default_rng(0), np.arange(50), [], []
    for _ in range(300):
        # A design predicts each graph alike in every run, and fold r + 1 validates run r.
        problem.test = 100 * rng.binomial(19, 0.5, (50, 10)) / 19
        problem.val = np.roll(problem.test, -1, 1)
        fair.append(mean(problem.tuned(designs)))
        leaky.append(mean(problem.test[problem.best(designs)]))
    assert np.mean(fair) == pytest.approx(50, abs=0.7)
    assert np.mean(leaky) > 57


@pytest.mark.parametrize(("scheme", "expected"), [("kfold", [10, 40]), ("fixed", [30, 40])])
def test_tuning_chooses_on_validation(make_study, scheme, expected):
    scores = {1: [(0.6, 0.1), (0.5, 0.9)], 2: [(0.5, 0.3), (0.9, 0.4)], 3: [(0.1, 1.0)] * 2}
    study = make_study({"lr": scores}, 2, lambda a, r: scores[a["lr"]][r], split_scheme=scheme)
    assert study.problems[0].tuned(np.arange(3)) == pytest.approx(expected)


def test_optimistic_figure_takes_the_peak_of_the_mean_test_curve(make_study):
    tests = [(0.9, 0.8, 0.1), (0.1, 0.6, 0.7)]
    study = make_study({"lr": [1, 2]}, 2, lambda a, r: {"test": tests[r]} if a["lr"] == 2 else {})
    (problem,) = study.problems
    assert chosen_on_test(problem, np.array([1])) == pytest.approx([80, 60])
    assert chosen_on_test(problem, np.array([0, 1])) == pytest.approx([90, 90])
