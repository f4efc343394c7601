"""How sure a mean over runs is, counting the sampling of test items as well as seeds and splits.

Runs that test the same items share their luck, which the spread between runs cannot show. The
variance of the mean of ``n`` runs is ``s^2 / n + c``, where ``c`` is the mean covariance of two
runs. It is the sum, over the items that both test, of the products of those items' influences.
Neighbouring nodes share their luck too, so a small region of a graph counts as one item.
Where no influences were kept, ``c`` is Nadeau and Bengio's (2003) ``s^2 n_test / (N - n_test)``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

Influence = tuple[np.ndarray, np.ndarray]  # Items, and how far each moves a score.


@dataclass(frozen=True)
class Estimate:
    """A mean of ``n`` observations. Of its variance, more runs would shrink only ``runs``."""

    mean: float
    n: int
    runs: float = math.nan
    items: float = 0.0
    df: float = math.nan

    @property
    def error(self) -> float:
        return math.sqrt(self.runs + self.items)

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        return float(stdtrit(self.df, 0.975)) * self.error

    def p(self, tie: float = 1e-12) -> float:
        """The two-sided p-value against a mean of zero. Values within ``tie`` are equal."""
        if self.n < 2:
            return math.nan
        if self.error < tie:  # Scores on a small test set tie by chance: use the sign test.
            return 1.0 if abs(self.mean) < tie else 2.0 ** (1 - self.n)
        return 2 * float(stdtr(self.df, -abs(self.mean) / self.error))


def from_scores(values: np.ndarray, overlap: float) -> Estimate:
    """Estimates from the observations alone. ``overlap`` is ``n_test / (N - n_test)``."""
    n = len(values)
    if n < 2:
        return Estimate(float(values[0]) if n else math.nan, n)
    spread = float(values.var(ddof=1))
    return Estimate(float(values.mean()), n, spread / n, spread * overlap, n - 1)


def from_items(
    values: np.ndarray, influences: Sequence[Influence], trained: float = 0.0
) -> Estimate:
    """Estimates from observations and their influences, in each of which an item occurs once.

    ``trained`` is the share of all items that a run trains on, if the runs' splits differ.
    """
    plain, n = from_scores(values, 0.0), len(values)
    if n < 2:
        return plain
    _, item = np.unique(np.concatenate([items for items, _ in influences]), return_inverse=True)
    effect = np.concatenate([effects for _, effects in influences])
    total, squares = np.bincount(item, effect), np.bincount(item, effect**2)
    by_item = (total**2 - squares) / (n * (n - 1))
    covariance = float(by_item.sum())
    # Splits of one dataset share training items too. No estimate of that is unbiased (Bengio and
    # Grandvalet 2004), so these two allowances were set by simulation: for items that train one
    # run and test another, and for the spread between runs that their test items do not explain.
    both_roles = 1 + trained / 2
    unexplained = max(n * plain.runs - (float(squares.sum()) / n - covariance), 0.0)
    training = trained * (1 - trained) ** 2 * unexplained
    shared = both_roles * max(covariance, 0.0) + training
    # A few runs can agree by chance more closely than their items allow.
    least = max(float((total**2).sum()) / n**2 - max(covariance, 0.0), 0.0)
    runs = max(plain.runs, least)
    # Satterthwaite's degrees of freedom, from how well each part is known.
    doubt = (max(plain.runs, least / 2) + training) ** 2 / (n - 1)
    doubt += both_roles**2 * float(by_item.var()) * len(by_item) / 2
    return Estimate(plain.mean, n, runs, shared, (runs + shared) ** 2 / doubt if doubt else n - 1)


def combine(terms: Sequence[tuple[float, Influence]]) -> Influence:
    """Returns the influence of a weighted sum of scores."""
    items, at = np.unique(np.concatenate([items for _, (items, _) in terms]), return_inverse=True)
    return items, np.bincount(at, np.concatenate([w * effects for w, (_, effects) in terms]))


def by_region(
    influences: Sequence[Influence], regions: Sequence[tuple[np.ndarray, np.ndarray]]
) -> list[Influence]:
    """Sums influences over regions, which are given as pairs of items and their regions.

    Designs that rewire a graph divide it differently, so each item takes the first that it has.
    """
    if not influences:
        return []
    items, region = (np.concatenate(column) for column in zip(*regions, strict=True))
    items, first = np.unique(items, return_index=True)
    return [combine([(1, (region[first[items.searchsorted(own)]], e))]) for own, e in influences]


def several_splits(ok: pd.DataFrame) -> pd.Series:
    """Whether each problem ran on more than one split."""
    return ok.groupby("problem")["split_id"].nunique() > 1


def units(ok: pd.DataFrame) -> pd.Series:
    """What counts as one observation: a split where a problem has several, and otherwise a seed."""
    return ok["split_id"].where(ok["problem"].map(several_splits(ok)).astype(bool), ok["seed"])


def overlap(ok: pd.DataFrame) -> pd.Series:
    """Each problem's ``n_test / (N - n_test)``, or zero on one split."""
    sizes = ok.groupby("problem")[["n_val", "n_test", "n_items"]].mean()
    tested = sizes["n_test"].where(sizes["n_test"] > 0, sizes["n_val"])
    return (tested / (sizes["n_items"] - tested)).where(several_splits(ok), 0.0)


def half_width(deviation: Any, n: Any, overlap: Any, item_variance: Any) -> Any:
    """Half the width of a design's 95% interval, from its runs' own figures alone.

    It takes runs to err on the same items, which :func:`from_items` would measure.
    """
    runs = deviation**2 / n
    items = (item_variance * (overlap / (1 + overlap)).where(overlap > 0, 1)).fillna(0)
    df = ((n - 1) * ((runs + items) / runs) ** 2).fillna(n - 1).clip(upper=1e6).where(n > 1)
    unseen = (deviation**2 * overlap).where(item_variance.isna(), 0)
    return stdtrit(df, 0.975) * np.sqrt(runs + items + unseen)
