import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from graphgym_ext.errors import InputError
from graphgym_ext.report import compare, comparisons, wording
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
    return [c for c in compare(study, baseline) if choice in (None, c.choice)]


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
    assert {c.baseline for c in paired(study, lr="1e-2", bn="true")} == {"0.01", "True"}


def test_each_backbone_gets_its_own_tested_effect(make_study):
    def score(aliases, r):
        return 0.5, sleep(aliases, r)[1] + 0.2 * (aliases["head"] + aliases["net"] == "by")

    found = paired(make_study({"head": "ab", "lr": [1, 2], "net": "xy"}, 10, score), "head")
    assert [(c.within, c.designs, c.verdict) for c in found] == [
        ({"net": net}, (2, 2), "helps") for net in "xy"
    ]
    assert [c.difference for c in found] == pytest.approx([1.58, 21.58])


def test_tuning_values_are_not_hypotheses(make_study):
    """One method has a key of its own, and only one of its trials has that key's default."""

    def score(aliases, r):
        level = {1: 0.6, 10: 0.5}.get(aliases.get("q"), 0.55)
        return level, level + r / 1000

    rates = {"lr": [0.1, 0.2, 0.3], "act": ["relu", "elu"]}
    grid = [{"method": ["alone"], **rates}, {"method": ["ledf"], **rates, "q": [1, 10]}]
    study = make_study(grid, 3, score, defaults={"q": 10, "act": "relu"})
    (c,) = compare(study)
    assert (c.value, c.designs, c.difference) == ("ledf", (12, 6), pytest.approx(5))
    assert {c.choice for c in compare(study, methods=["method", "q"])} == {"method", "q"}


@pytest.mark.parametrize(
    ("grid", "tests"), [({"k": [1, 2, 3]}, 2), ({"k": [1, 2], "q": [1, 2]}, 0)]
)
def test_a_number_is_the_question_only_if_nothing_else_varies(make_study, grid, tests):
    assert len(compare(make_study(grid, 2))) == tests


def test_verdicts_follow_the_false_discovery_rate_and_holm_is_kept(make_study):
    def score(aliases, r):
        return 0.5, sleep(aliases, r)[1] - 0.0005 * int(aliases["dataset"]) * (
            aliases["head"] == "b"
        )

    found = compare(make_study({"dataset": list(map(str, range(12))), "head": "ab"}, 10, score))
    p = [c.p for c in found]
    assert [c.p_fdr for c in found] == pytest.approx(multipletests(p, method="fdr_bh")[1])
    assert [c.p_holm for c in found] == pytest.approx(multipletests(p, method="holm")[1])
    assert {c.verdict for c in found} == {"helps"} and max(c.p_holm for c in found) > 0.05


@pytest.mark.parametrize(
    ("noise", "margin", "verdict"),
    [
        (0.001, 1, "equal within a margin"),
        (0.05, 1, "not distinguishable"),
        (0.05, 9, "equal within a margin"),
    ],
)
def test_equal_within_a_margin(make_study, noise, margin, verdict):
    def score(aliases, r):
        return 0.5, 0.5 + noise * (-1) ** r * (aliases["head"] == "b")

    assert compare(make_study({"head": "ab"}, 10, score), margin=margin)[0].verdict == verdict


def test_one_finding_across_datasets(make_study):
    gains = {"A": 1, "B": 2, "C": 3, "D": 2.5}

    def score(aliases, r):
        return 0.5, 0.5 + (gains[aliases["dataset"]] + (-1) ** r / 10) / 100 * (
            aliases["head"] == "b"
        )

    (finding,) = comparisons.findings(
        compare(make_study({"dataset": gains, "head": "ab"}, 4, score))
    )
    assert finding.overall.p == pytest.approx(stats.ttest_1samp(list(gains.values()), 0).pvalue)
    assert "Across 4 datasets" in wording.overall(finding) and finding.overall.verdict == "helps"


def test_few_labels_use_the_share_of_all_items_that_is_tested(make_study):
    few = {"split_scheme": "resampled", "split_sizes": [300, 500, 1000]}
    study = make_study({"dataset": ["CS"], "head": "ab"}, 10, sleep, split_mode="ledf", **few)
    assert study.problems[0].overlap == pytest.approx(1000 / (18333 - 1000))
    assert compare(study)[0].verdict == "helps"


def test_runs_without_predictions_claim_only_what_they_show(make_study):
    (finding,) = comparisons.findings(compare(make_study({"head": "ab"}, 10, sleep)))
    assert "helps on Cora (on these test items only)" in wording.sentence(finding)


def test_one_seed_allows_no_test(make_study):
    (c,) = compare(make_study({"head": "ab"}, 1, sleep))
    assert (c.verdict, c.difference) == ("no test is possible", pytest.approx(1.2))


@pytest.mark.parametrize(("more", "p"), [(1, stats.binomtest(3, 3).pvalue), (0, 1)])
def test_equal_differences_are_not_certainty(make_study, more, p):
    def score(aliases, r):
        return 0.5, float(np.float32((20 + 3 * r + more * (aliases["head"] == "b")) / 37))

    (c,) = compare(make_study({"head": "ab"}, 3, score))
    assert (c.p, c.wins) == (p, 3 * more)


def test_a_lost_run_takes_its_partner_out_and_is_flagged(make_study):
    def score(aliases, r):
        return {"status": "diverged"} if (aliases["head"], r) == ("b", 9) else sleep(aliases, r)

    (c,) = compare(make_study({"head": "ab"}, 10, score))
    assert (c.n, c.difference) == (9, pytest.approx(1.6))
    assert wording.flags(c) == ["b is incomplete: 1 of its runs has no score"]


def test_ablation_blocks_are_paired_with_the_full_model(make_study):
    def score(aliases, r):
        return 0.5, 0.6 + 0.2 * (aliases["model"] == "adc") - 0.03 * ("assign" in aliases)

    grid = [{"model": ["gin", "adc"]}, {"model": ["adc"], "assign": ["softmax"]}]
    for defaults, base in [({"assign": "sinkhorn"}, "sinkhorn"), (None, "default")]:
        model, assign = paired(make_study(grid, 2, score, defaults))
        assert (model.difference, assign.difference) == pytest.approx((20, -3))
        assert (assign.baseline, assign.within) == (base, {"model": "adc"})


def test_choices_that_change_together_are_named(make_study):
    study = make_study([{"head": "a", "lr": [1]}, {"head": "b", "lr": [2]}], 2)
    assert paired(study, "head")[0].together_with == ["lr"]


@pytest.mark.parametrize(("scheme", "rho"), [("fixed", 0), ("kfold", 0.1)])
def test_a_whole_report_raises_few_false_alarms(make_study, scheme, rho):
    study = make_study({"head": "ab", "act": "xyz"}, 10, split_scheme=scheme)
    (problem,), rng = study.problems, np.random.default_rng(0)

    def alarm_rate():
        alarms = []
        for _ in range(300):
            problem.val, problem.test = correlated(rng, (2, 6, 10), rho)
            alarms.append(any(c.verdict in ("helps", "hurts") for c in compare(study)))
        return np.mean(alarms)

    assert 0.015 < alarm_rate() < 0.07
    if rho:  # The simulation is harsh enough to catch a missing correction.
        problem.overlap = 0
        assert alarm_rate() > 0.12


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
