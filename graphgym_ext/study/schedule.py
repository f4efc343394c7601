"""Cutting runs into parcels: large ones first, small ones last, so that workers end together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from graphgym_ext.runner.runs import RunSpec

_MAX_PARCEL = 2048


@dataclass(frozen=True)
class Work:
    """A run, the dataset and cohort that it belongs to, and a rough relative cost."""

    spec: RunSpec
    data: str
    cohort: str
    cost: float


def parcels(runs: Iterable[Work], workers: int, whole_cohorts: bool) -> list[list[Work]]:
    """Returns parcels in the order to start them. Each holds runs of one dataset.

    This is guided self-scheduling: a parcel takes a fixed share of the work that is left. With
    ``whole_cohorts``, a cohort is cut only if it is more than one worker's share of everything.
    """
    runs = list(runs)
    left = sum(run.cost for run in runs)
    units = _units(runs, left / workers if whole_cohorts else 0)
    share = 1 if workers == 1 else 1 / (2 * workers) if whole_cohorts else 1 / (4 * workers)
    result: list[list[Work]] = []
    room = 0.0
    for unit in units:
        cost = _cost(unit)
        fits = cost <= room * (1 + 1e-9) and len(result[-1]) + len(unit) <= _MAX_PARCEL
        if not (fits and result[-1][0].data == unit[0].data):
            result.append([])
            room = left * share
        result[-1] += unit
        room -= cost
        left -= cost
    return result


def shard(runs: Iterable[Work], index: int, count: int) -> list[Work]:
    """Returns one of ``count`` parts of about equal cost. Every machine cuts the same parts."""
    runs = list(runs)
    loads = [0.0] * count
    mine = []
    for unit in sorted(_units(runs, _cost(runs) / (4 * count)), key=_cost, reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += _cost(unit)
        if lightest == index:
            mine += unit
    return mine


def _units(runs: list[Work], most: float) -> list[list[Work]]:
    """Returns cohorts, cut to cost ``most`` or one run; by dataset, the dearest runs first."""
    datasets: dict[str, dict[str, list[Work]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        datasets[run.data][run.cohort].append(run)
    ordered = [sorted(cohorts.values(), key=lambda c: -c[0].cost) for cohorts in datasets.values()]
    units = []
    for cohorts in sorted(ordered, key=lambda cohorts: -cohorts[0][0].cost):
        for cohort in cohorts:
            step = max(1, round(most / cohort[0].cost))
            units += [cohort[start : start + step] for start in range(0, len(cohort), step)]
    return units


def _cost(runs: list[Work]) -> float:
    return sum(run.cost for run in runs)
