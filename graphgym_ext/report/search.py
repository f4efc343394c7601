"""What the searches of a tuned study show: winners, the worth of more trials, and of each key."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom, rankdata

from graphgym_ext.report.numbers import NOTHING
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.report.tables import Cell, Table
from graphgym_ext.results.search import Range, Search, quiet_study

_FEWEST_TO_RANK_KEYS = 12


@dataclass(frozen=True)
class Tuned:
    """One method's search on one problem."""

    problem: Problem
    label: str
    search: Search

    @property
    def gains(self) -> np.ndarray:
        """``[splits, trials]`` validation scores, higher better. A failure counts as the worst."""
        rows = [[score.val for score in split] for split in self.search.scores if split]
        gains = self.problem.sign * self.problem.scale * np.array(rows, float)
        return np.where(np.isnan(gains), np.nanmin(gains), gains)

    def expected_best(self) -> np.ndarray:
        """The mean best score of n of the trials, drawn without replacement, for each n."""
        ordered = np.sort(self.gains).mean(0)
        total, sizes = len(ordered), np.arange(1, len(ordered) + 1)
        # The chance that none of the n draws is among those above each place.
        below = (hypergeom.pmf(0, total, total - sizes, n) for n in sizes)
        best = [np.diff(chances, prepend=0) @ ordered for chances in below]
        return self.problem.sign * np.array(best)

    def importances(self) -> dict[str, float]:
        """Each key's share in setting the best quarter of the trials apart from the rest."""
        import optuna

        ranges = [found for found in self.search.ranges if len(found.values) > 1]
        if len(ranges) < 2 or len(self.search.trials) < _FEWEST_TO_RANK_KEYS:
            return {}
        space = {found.alias: found.distribution() for found in ranges}
        study = quiet_study()
        for keys, rank in zip(self.search.trials, rankdata(self.gains.mean(0)), strict=True):
            params = {found.alias: found.to_draw(keys[found.key]) for found in ranges}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=space, value=rank)
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def chosen(self, found: Range) -> list:
        """Each split's winning value of one key."""
        return [self.search.trials[t][found.key] for t in self.search.winners if t is not None]

    def edges(self) -> Iterator[str]:
        """Names the ranges at one end of which most winners lie."""
        for found in self.search.ranges:
            ends = Counter(map(found.edge, self.chosen(found)))
            for end in ("low", "high"):
                if 2 * ends[end] > ends.total():
                    yield f"{found.alias} is at the {end} end of {found}"


def tuned(study: Study) -> list[Tuned]:
    return [
        Tuned(problem, label, search)
        for problem in study.problems
        for label, (stored, *_) in zip(problem.labels, problem.stored, strict=True)
        if (search := stored.design.search) and any(t is not None for t in search.winners)
    ]


def winners_table(searches: list[Tuned]) -> Table:
    rows: list[list[str | Cell]] = []
    records = []
    for one in searches:
        search, scores = one.search, [score for split in one.search.scores for score in split]
        keys = ", ".join(f"{r.alias}={_spread(one.chosen(r), r)}" for r in search.ranges)
        lost = sum(score.val is None for score in scores)
        notes = [*one.edges(), *[f"{lost:,} of {len(scores):,} failed or diverged"] * bool(lost)]
        trials, epochs = len(search.trials), sum(score.epochs for score in scores)
        figures = Cell(f"{trials:,}"), Cell(f"{epochs:,}")
        rows.append([one.problem.name, one.label, *figures, keys or NOTHING, "; ".join(notes)])
        records.append(
            {"dataset": one.problem.name, "method": one.label, "trials": trials, "epochs": epochs}
            | {"winner": keys, "note": "; ".join(notes)}
        )
    caption = (
        "What each search chose on validation. With several splits, each has its own winner:"
        " numbers show their span, and names the most common. At the end of a range, a wider one"
        " may do better."
    )
    header = ["dataset", "method", "trials", "epochs", "winner", "note"]
    return Table(caption, header, rows, records).without_empty_columns()


def _spread(values: list, found: Range) -> str:
    if found.is_numeric:
        return " to ".join(dict.fromkeys(f"{value:g}" for value in (min(values), max(values))))
    return Counter(map(str, values)).most_common(1)[0][0]
