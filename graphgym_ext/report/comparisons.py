"""Does a choice help? Paired differences against a baseline, and their tests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import stdtr

from graphgym_ext.report.study import Problem, Study, mean, mean_by
from graphgym_ext.results.uncertainty import standard_error

ALPHA = 0.05
HELPS, HURTS, UNCLEAR, UNTESTED = "helps", "hurts", "not distinguishable", "no test is possible"


@dataclass
class Comparison:
    """One value of a choice against its baseline, on one problem.

    ``difference`` is the value's score minus the baseline's. If ``tuned``, each side is its
    best-tuned design; otherwise the sides are paired on the other choices, and averaged over them.
    """

    problem: Problem = field(repr=False)
    choice: str
    value: str
    baseline: str
    tuned: bool
    designs: tuple[int, int]  # How many stand behind each side.
    lost: int  # Runs of those designs that did not end well.
    together_with: list[str]  # Other choices that never agree between the sides.
    score: float
    difference: float
    half_width: float
    wins: int
    losses: int
    n: int
    p: float
    p_holm: float = math.nan
    # If the average hides much: the least and greatest difference over another choice's values.
    extremes: dict[str, float] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        if math.isnan(self.p):
            return UNTESTED
        if self.p_holm > ALPHA:
            return UNCLEAR
        return HELPS if self.problem.sign * self.difference > 0 else HURTS


def compare(study: Study, baseline: Mapping[str, object] | None = None) -> list[Comparison]:
    """Compares every value of every choice with that choice's baseline, by default its first.

    Holm's correction runs over all the comparisons at once.
    """
    asked = {choice: study.find_value(choice, value) for choice, value in (baseline or {}).items()}
    comparisons = []
    for problem in study.problems:
        for choice, designs in problem.concerned.items():
            present = set(problem.values[choice][designs])
            values = [value for value in study.choices[choice] if value in present]
            base = asked[choice] if asked.get(choice) in values else values[0]
            for value in study.ordered(choice):
                if value != base and value in present:
                    comparisons += _compare(problem, choice, value, base)
    tested = [comparison for comparison in comparisons if not math.isnan(comparison.p)]
    if tested:
        corrected = holm(np.array([comparison.p for comparison in tested]))
        for comparison, p in zip(tested, corrected, strict=True):
            comparison.p_holm = p
    return comparisons


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction."""
    order = p.argsort()
    return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)[order.argsort()]


def p_value(differences: np.ndarray, overlap: float, tie: float) -> float:
    """A two-sided paired t-test, with the Nadeau-Bengio variance if ``overlap`` is positive."""
    n = len(differences)
    if n < 2:
        return math.nan
    deviation = differences.std(ddof=1)
    if deviation < tie:
        # Scores on a small test set tie by chance, and t would be infinite: use the sign test.
        return 1.0 if abs(differences[0]) < tie else 2.0 ** (1 - n)
    return 2 * stdtr(n - 1, -abs(differences.mean()) / standard_error(deviation, n, overlap))


def _compare(problem: Problem, choice: str, value: str, base: str) -> list[Comparison]:
    designs = problem.concerned[choice]
    sides = [designs[problem.values[choice][designs] == v] for v in (value, base)]
    others = {alias: column for alias, column in problem.values.items() if alias != choice}
    tied = [a for a, column in others.items() if set(column[sides[0]]).isdisjoint(column[sides[1]])]

    def describe(tuned: bool, used: list[np.ndarray], scores: list[np.ndarray]) -> Comparison:
        paired = scores[0] - scores[1]  # [settings, repeats]
        by_repeat = mean(paired, 0)
        differences = problem.by_unit(by_repeat)
        differences = differences[np.isfinite(differences)]
        both = np.concatenate(used)
        difference, half_width = problem.estimate(by_repeat)
        return Comparison(
            *(problem, choice, value, base, tuned),
            designs=(len(used[0]), len(used[1])),
            lost=int(problem.lost[both].sum()),
            together_with=[a for a in tied if not tuned or len(set(others[a][both])) == 2],
            score=problem.estimate(mean(paired + scores[1], 0))[0],
            difference=difference,
            half_width=half_width,
            wins=int((problem.sign * differences > problem.tie).sum()),
            losses=int((problem.sign * differences < -problem.tie).sum()),
            n=len(differences),
            p=p_value(differences, problem.overlap, problem.tie),
        )

    codes = problem.settings([alias for alias in others if alias not in tied])
    shared = pd.Index(np.intersect1d(codes[sides[0]], codes[sides[1]]))
    matched = [side[np.isin(codes[side], shared)] for side in sides]
    scores = [mean_by(problem.test[m], shared.get_indexer(codes[m]), len(shared)) for m in matched]
    found = [describe(False, matched, scores)]
    rows = shared.get_indexer(codes[matched[0]])
    kept = {alias: column[matched[0]] for alias, column in others.items() if alias not in tied}
    found[0].extremes = _extremes(found[0], mean(scores[0] - scores[1])[rows], kept)
    if problem.tested and max(map(len, sides)) > 1:
        found.append(describe(True, sides, [problem.tuned(side)[None] for side in sides]))
    return found


def _extremes(
    average: Comparison, differences: np.ndarray, others: dict[str, np.ndarray]
) -> dict[str, float]:
    """Finds the choice that moves a difference most, if by more than its size and its interval."""
    extremes, widest = {}, max(2 * average.half_width, abs(average.difference), average.problem.tie)
    for alias, column in others.items():
        values, groups = np.unique(column, return_inverse=True)
        means = mean_by(differences, groups, len(values))
        if average.n > 1 and np.nanmax(means) - np.nanmin(means) > widest:
            ends = np.nanargmin(means), np.nanargmax(means)
            extremes = {f"{alias}={values[end]}": means[end] for end in ends}
            widest = means[ends[1]] - means[ends[0]]
    return extremes
