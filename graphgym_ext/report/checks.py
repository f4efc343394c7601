"""What is wrong with a design's runs, to be said before any verdict on them is believed."""

import math
import re
from collections.abc import Iterable

import numpy as np

from graphgym_ext.report.study import Problem, mean
from graphgym_ext.results.record import NEAR_BUDGET

NO_SKILL = "does not clearly beat a constant predictor"

_ONE_SIDED = 1.645
_LATE, _MOST_LATE = 0.95, 1 / 3  # A share of the epochs, and of the runs that may peak after it.
_LEAST_ENTROPY = 0.5
_ENTROPY = re.compile(r"(dcc\d+|pooler)_entropy")


def flags(problem: Problem, designs: Iterable[int]) -> list[str]:
    """The faults of the designs that validation chooses among these, and any lack of runs."""
    designs = np.array(list(designs), int)
    found = {}
    if len(designs) and (chosen := problem.chosen(designs)) is not None:
        key = chosen.tobytes()
        if key not in problem.checked:
            problem.checked[key] = [flag for check in _CHECKS if (flag := check(problem, chosen))]
        found = dict.fromkeys(problem.checked[key])
    if lost := int(problem.lost[designs].sum()):
        found[f"is incomplete: {lost:,} of its runs ha{'s' if lost == 1 else 've'} no score"] = None
    return list(found)


def _skill(problem: Problem, chosen: np.ndarray) -> str | None:
    gains = problem.by_unit(problem.sign * (problem.pick(chosen) - problem.constant))
    gains = gains[np.isfinite(gains)]
    if not len(gains):
        return None
    errors = [run.item_se or 0 for _, run in problem.runs_of(chosen)]
    items = (problem.scale * float(np.mean(errors))) ** 2
    if problem.several_splits:
        items *= problem.overlap / (1 + problem.overlap)
    runs = gains.var(ddof=1) / len(gains) if len(gains) > 1 else 0
    return (
        NO_SKILL if gains.mean() <= _ONE_SIDED * math.sqrt(max(runs, items)) + problem.tie else None
    )


def _unfinished(problem: Problem, chosen: np.ndarray) -> str | None:
    runs = [run for _, run in problem.runs_of(chosen)]
    late = 0
    for run in runs:
        most = run.config.get("optim", {}).get("max_epoch", math.inf)
        late += (run.best_epoch or 0) + 1 >= _LATE * most
    if late and late >= _MOST_LATE * len(runs):
        return f"was still improving at its last epochs in {late} of {len(runs)} runs"
    return None


def _collapsed(problem: Problem, chosen: np.ndarray) -> str | None:
    lowest = []
    for stored, run in problem.runs_of(chosen):
        if stored.folder not in problem.without_prototypes:
            rows = stored.stats(run, "train")
            row = rows[min(run.best_epoch or 0, len(rows) - 1)] if rows else {}
            values = [v for key, v in row.items() if _ENTROPY.fullmatch(key) and v is not None]
            if values:
                lowest.append(min(values))
            else:
                problem.without_prototypes.add(stored.folder)
    if lowest and (entropy := float(mean(np.array(lowest)))) < _LEAST_ENTROPY:
        return f"collapsed its prototypes (entropy {entropy:.2f})"
    return None


def _off_budget(problem: Problem, chosen: np.ndarray) -> str | None:
    misses = [
        run.params / budget - 1
        for _, run in problem.runs_of(chosen)
        if (budget := run.config.get("model", {}).get("budget")) and run.params
    ]
    worst = max(misses, key=abs, default=0)
    return f"misses its parameter budget by {worst:+.0%}" if abs(worst) > NEAR_BUDGET else None


_CHECKS = (_skill, _unfinished, _collapsed, _off_budget)
