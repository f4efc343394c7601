"""Rank analyses: of the values of a choice, of problems against each other, and of methods."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from graphgym_ext.report.comparisons import ALPHA
from graphgym_ext.report.methods import Method
from graphgym_ext.report.study import Problem, Study, mean, mean_by


def _rank(scores: np.ndarray) -> np.ndarray:
    """Ranks the last axis, with 1 for the highest. Ties share their mean rank."""
    return stats.rankdata(-scores, axis=-1)


def choice_ranks(study: Study, choice: str) -> pd.DataFrame:
    """GraphGym's ranking analysis (You et al., 2020), on validation.

    A setup is a problem and a setting of all other choices. Returns the rank of each value
    (columns) in each setup that has results for all of them (rows).
    """
    values = pd.Index(study.ordered(choice))
    setups = [np.empty((0, len(values)))]
    for problem in study.problems:
        if choice in problem.concerned:
            designs = problem.concerned[choice]
            codes = problem.settings([other for other in problem.values if other != choice])
            cells = (codes * len(values) + values.get_indexer(problem.values[choice]))[designs]
            size = (codes.max() + 1) * len(values)
            scores = mean_by(problem.ranking_scores()[designs], cells, size)
            scores = scores.reshape(-1, len(values))
            setups.append(scores[np.isfinite(scores).all(1)])
    return pd.DataFrame(_rank(np.concatenate(setups)), columns=values)


def similarity(study: Study) -> pd.DataFrame:
    """Kendall's tau between the problems' validation rankings of the designs that they share."""
    scores = {p.name: pd.Series(p.ranking_scores(), p.labels) for p in study.problems}
    return pd.DataFrame(scores).corr("kendall", min_periods=3)


def importance(problem: Problem) -> dict[str, float]:
    """The share of the variance between the designs' validation means that each choice explains.

    These are the type II sums of squares of a model with main effects only.
    """
    scores = mean(problem.val)
    ran = np.isfinite(scores)
    scores = scores[ran] - scores[ran].mean()
    total = scores @ scores
    if total < problem.tie**2:
        return {}
    blocks = {c: pd.get_dummies(v[ran]).to_numpy(float) for c, v in problem.values.items()}

    def unexplained(without: str | None) -> float:
        kept = [block for choice, block in blocks.items() if choice != without]
        design = np.hstack([np.ones((len(scores), 1)), *kept])
        residual = scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0]
        return residual @ residual

    full = unexplained(None)
    return {choice: max(0.0, unexplained(choice) - full) / total for choice in problem.concerned}


@dataclass
class CriticalDifference:
    """Average ranks over problems, with Friedman's test and Nemenyi's distance (Demsar, 2006)."""

    ranks: dict[str, float]  # From best to worst.
    problems: int
    distance: float
    p: float

    @classmethod
    def of(cls, scores: pd.DataFrame) -> "CriticalDifference":
        """``scores`` has a row for each problem and a column for each method. Higher is better."""
        n, k = scores.shape
        ranks = _rank(scores.to_numpy())
        # Friedman's statistic in the form that allows for ties, and for two methods.
        centred = ranks - (k + 1) / 2
        statistic = (k - 1) * (centred.sum(0) ** 2).sum() / ((centred**2).sum() or 1.0)
        q = stats.studentized_range.ppf(1 - ALPHA, k, np.inf) / math.sqrt(2)
        average = pd.Series(ranks.mean(0), scores.columns).sort_values(kind="stable")
        distance = q * math.sqrt(k * (k + 1) / (6 * n))
        return cls(average.to_dict(), n, distance, stats.chi2.sf(statistic, k - 1))

    @property
    def groups(self) -> list[tuple[float, float]]:
        """The widest spans of ranks within which no two methods can be told apart."""
        ranks = list(self.ranks.values())
        reach = self.distance if self.p <= ALPHA else math.inf
        spans = [(low, max(r for r in ranks if r - low <= reach)) for low in ranks]
        widest = [next(group) for _, group in itertools.groupby(spans, key=lambda span: span[1])]
        return [(low, high) for low, high in widest if high > low]


def critical_difference(study: Study, methods: list[Method]) -> CriticalDifference | None:
    """Ranks the tuned methods that have a score on every problem, if there are enough of both."""
    scores = pd.DataFrame(
        {m.name: [p.sign * mean(p.tuned(m.on(p))) / p.tie for p in study.problems] for m in methods}
    )
    scores = scores.round(-1).dropna(axis=1)
    return CriticalDifference.of(scores) if min(scores.shape) > 1 else None
