"""What workers do for a search: look at its cells, and train its trials."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from graphgym_ext.config.tree import Config
from graphgym_ext.data.cache import digest
from graphgym_ext.errors import InputError
from graphgym_ext.results.search import Range
from graphgym_ext.runner import budget, records
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.runner.loader import load_corpus, load_split
from graphgym_ext.runner.objective import higher_is_better, objective
from graphgym_ext.runner.relevance import ranges_read
from graphgym_ext.study import work
from graphgym_ext.study.executor import Site


@dataclass(frozen=True)
class Question:
    """A prepared cell, the ranges that it might search, and the names in the user's code."""

    config: Config
    ranges: list[Range]
    words: set[str]
    repeat: int


@dataclass(frozen=True)
class Survey:
    """What a cell searches, and on which splits. ``repeats`` lists those that use each."""

    ranges: list[Range]
    metric: str
    higher_is_better: bool
    splits: list[int]
    repeats: list[list[int]]


def survey(cells: dict[str, Question], site: Site) -> Iterator[tuple[str, Survey]]:
    for name, cell in cells.items():
        config, repeats, indices = cell.config, dict[str, list[int]](), dict[str, int]()
        try:
            ranges = ranges_read(config, cell.ranges, cell.words)
            for repeat in range(cell.repeat):
                split = load_split(config, repeat)
                key = digest(split.train, split.val, *split.attrs.values())
                repeats.setdefault(key, []).append(repeat)
                indices.setdefault(key, split.index)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        metric = objective(config, load_corpus(config)).selection
        goal = metric, higher_is_better(config, metric)
        yield name, Survey(ranges, *goal, list(indices.values()), list(repeats.values()))


def train(
    baseline: Config | None, trials: dict[str, RunSpec], site: Site
) -> Iterator[tuple[str, Any]]:
    """Gives each trial the width of its parameter budget, if it has one, and trains its stint."""
    ready = {}
    for id, spec in trials.items():
        try:
            ready[id] = replace(spec, config=budget.match(spec.config, baseline))
        except InputError as error:
            yield id, records.failed(spec, str(error))
    yield from work.train(ready, site)
