"""Does a method help? Each is compared with its baseline, both tuned, beside each other method."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import false_discovery_control

from graphgym_ext.errors import InputError
from graphgym_ext.report import checks
from graphgym_ext.report.methods import method_choices, table_choices
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.results.uncertainty import Estimate, from_scores

ALPHA, MARGIN = 0.05, 1.0
HELPS, HURTS, EQUAL = "helps", "hurts", "equal within a margin"
UNCLEAR, UNTESTED, WITHHELD = "not distinguishable", "no test is possible", "no verdict"


@dataclass(kw_only=True)
class Test:
    """A difference and its test. ``margin`` is in the same unit, and ``sign`` says what is good."""

    estimate: Estimate
    p: float
    margin: float
    sign: int
    p_fdr: float = math.nan
    p_holm: float = math.nan

    @property
    def difference(self) -> float:
        return self.estimate.mean

    @property
    def half_width(self) -> float:
        return self.estimate.half_width

    @property
    def n(self) -> int:
        return self.estimate.n

    @property
    def within_margin(self) -> bool:
        return abs(self.difference) + self.half_width < self.margin

    @property
    def verdict(self) -> str:
        if math.isnan(self.p):
            return UNTESTED
        if self.p_fdr <= ALPHA:
            return HELPS if self.sign * self.difference > 0 else HURTS
        return EQUAL if self.within_margin else UNCLEAR


@dataclass(kw_only=True)
class Comparison(Test):
    """One value of a choice against its baseline, on one problem and ``within`` other methods.

    ``difference`` is the value's score minus the baseline's. Each side is the design that
    validation chooses among its ``designs``.
    """

    problem: Problem = field(repr=False)
    choice: str
    value: str
    baseline: str
    within: dict[str, str]
    designs: tuple[int, int]
    chosen: tuple[str, str]  # The design that each side chose most often.
    together_with: list[str]  # Other choices that never agree between the sides.
    score: float
    wins: int
    losses: int
    counts_items: bool  # Whether the runs kept their items' influence.
    flags: tuple[list[str], list[str]]

    @property
    def tuned(self) -> bool:
        return max(self.designs) > 1

    @property
    def on_these_items_only(self) -> bool:
        return not (self.counts_items or self.problem.several_splits)

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        better = self.flags[self.sign * self.difference < 0]
        return (
            WITHHELD if verdict in (HELPS, HURTS, EQUAL) and checks.NO_SKILL in better else verdict
        )


@dataclass
class Finding:
    """One question on every problem. ``overall`` takes the problems as a sample of datasets.

    Its difference is in points if all scores are, and otherwise a gain in percent of the baseline.
    """

    comparisons: list[Comparison]
    overall: Test | None = None
    relative: bool = False

    @property
    def first(self) -> Comparison:
        return self.comparisons[0]


def compare(
    study: Study,
    baseline: Mapping[str, object] | None = None,
    methods: Sequence[str] | None = None,
    margin: float = MARGIN,
) -> list[Comparison]:
    """Compares each method with its choice's baseline, by default the first value.

    A choice that is given a baseline is compared even if it is not among the ``methods``. The
    ``margin`` of equality is in points, or for an error in percent of the baseline's. The false
    discovery rate is controlled over all the comparisons at once.
    """
    if not 0 <= margin < math.inf:
        raise InputError(f"The margin must be a number from 0 up, not {margin}.")
    asked = {choice: study.find_value(choice, value) for choice, value in (baseline or {}).items()}
    questions = method_choices(study, methods)
    strata = [choice for choice in table_choices(study, methods) if choice in questions]
    found: list[Comparison] = []
    for problem in study.problems:
        for choice, designs in problem.concerned.items():
            if choice in questions or choice in asked:
                present = set(problem.values[choice][designs])
                values = [value for value in study.choices[choice] if value in present]
                base = asked[choice] if asked.get(choice) in values else values[0]
                for value in study.ordered(choice):
                    if value != base and value in present:
                        found += _compare(problem, choice, value, base, strata, margin)
    _correct(found)
    return found


def findings(comparisons: list[Comparison], margin: float = MARGIN) -> list[Finding]:
    """Gathers each question's comparisons. Clear effects come first, and larger before smaller."""
    groups = defaultdict(list)
    for c in comparisons:
        groups[c.choice, c.value, c.baseline, *c.within.items()].append(c)
    found = [_across(group, margin) for group in groups.values()]
    _correct([finding.overall for finding in found if finding.overall])

    def weight(finding: Finding) -> tuple[bool, float]:
        clear = [c for c in finding.comparisons if c.verdict in (HELPS, HURTS)]
        shown = clear or [c for c in finding.comparisons if c.n]
        return bool(clear), sum(abs(c.difference) / (abs(c.score) or 1) for c in shown)

    return sorted(found, key=weight, reverse=True)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction."""
    order = p.argsort()
    return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)[order.argsort()]


def _correct(tests: Sequence[Test]) -> None:
    if tested := [test for test in tests if not math.isnan(test.p)]:
        p = np.array([test.p for test in tested])
        for test, fdr, family in zip(tested, false_discovery_control(p), holm(p), strict=True):
            test.p_fdr, test.p_holm = float(fdr), float(family)


def _across(group: list[Comparison], margin: float) -> Finding:
    """Where neither side has learned anything, a difference says nothing of the methods."""
    usable = [c for c in group if c.n > 1 and not all(checks.NO_SKILL in f for f in c.flags)]
    relative = any(c.problem.scale != 100 for c in usable)
    usable = [c for c in usable if not relative or c.score != c.difference]
    if len(usable) < 2:
        return Finding(group)
    units = np.array(
        [100 * c.sign / abs(c.score - c.difference) if relative else 1 for c in usable]
    )
    between = from_scores(units * [c.difference for c in usable], 0.0)
    # Datasets may agree by chance more closely than each is known.
    known = float(np.mean((units * [c.estimate.error for c in usable]) ** 2)) / len(usable)
    estimate = Estimate(between.mean, between.n, max(between.runs, known), 0.0, between.df)
    return Finding(group, Test(estimate=estimate, p=estimate.p(), margin=margin, sign=1), relative)


def _compare(
    problem: Problem, choice: str, value: str, base: str, strata: list[str], margin: float
) -> Iterator[Comparison]:
    designs, values, swept = problem.concerned[choice], problem.values, problem.swept
    sides = [designs[values[choice][designs] == v] for v in (value, base)]
    others = [alias for alias in strata if alias != choice and alias in values]
    # A choice that only one side sweeps is its own. Beside its ablations, the full model stands.
    crossed = [alias for alias in others if all(swept[alias][side].any() for side in sides)]
    for alias in set(others) - set(crossed):
        sides = [s if swept[alias][s].all() else s[~swept[alias][s]] for s in sides]
    # An ablation is compared within the one method that it belongs to.
    crossed += [
        alias
        for alias in others
        if alias not in crossed
        and len(set(values[alias][np.concatenate(sides)])) == 1
        and swept[alias][np.concatenate(sides)].all()
    ]
    codes = problem.settings(crossed)
    shared = np.intersect1d(codes[sides[0]], codes[sides[1]])
    for code in shared:
        pair = [side[codes[side] == code] for side in sides]
        within = {alias: str(values[alias][pair[0][0]]) for alias in crossed}
        yield _tuned(problem, (choice, value, base), within, pair, margin)
    if not len(shared):
        yield _tuned(problem, (choice, value, base), {}, sides, margin)


def _tuned(
    problem: Problem,
    names: tuple[str, str, str],
    within: dict[str, str],
    sides: list[np.ndarray],
    margin: float,
) -> Comparison:
    ours, theirs = chosen = [problem.chosen(side) for side in sides]
    estimate, counts_items = problem.estimate(ours, theirs)
    scores = problem.pick(ours)
    paired = scores - problem.pick(theirs)
    gains = problem.sign * problem.by_unit(paired)
    score = problem.mean(np.where(np.isfinite(paired), scores, np.nan))
    first, second = (
        "" if picks is None else problem.labels[np.bincount(picks).argmax()] for picks in chosen
    )
    return Comparison(
        estimate=estimate,
        p=estimate.p(problem.tie),
        margin=margin if problem.scale == 100 else margin / 100 * abs(score - estimate.mean),
        sign=problem.sign,
        problem=problem,
        choice=names[0],
        value=names[1],
        baseline=names[2],
        within=within,
        designs=(len(sides[0]), len(sides[1])),
        chosen=(first, second),
        together_with=[
            alias
            for alias, column in problem.values.items()
            if alias != names[0]
            and all(problem.swept[alias][side].all() for side in sides)
            and len(set(column[sides[0]])) == 1 == len(set(column[sides[1]]))
            and column[sides[0][0]] != column[sides[1][0]]
        ],
        score=score,
        wins=int((gains > problem.tie).sum()),
        losses=int((gains < -problem.tie).sum()),
        counts_items=counts_items,
        flags=(checks.flags(problem, sides[0]), checks.flags(problem, sides[1])),
    )
