"""A cell is one design of the grid, with its ranges, its trials, and a search for each split."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from graphgym_ext.config.tree import Config
from graphgym_ext.data.cache import digest
from graphgym_ext.errors import InputError
from graphgym_ext.results import Design
from graphgym_ext.results.layout import flatten
from graphgym_ext.results.search import Range, Score, Search
from graphgym_ext.results.trials import Stint
from graphgym_ext.study.designs import Grid
from graphgym_ext.study.search import ranges
from graphgym_ext.study.search.halving import Halving, Proposals, most_epochs, pause_epoch
from graphgym_ext.study.search.work import Survey
from graphgym_ext.train import resume


@dataclass(frozen=True)
class Trial:
    """A trial's config and the id of its run on each split. With ``error`` it cannot train."""

    config: Config
    ids: list[str]
    error: str | None = None


class Stage(NamedTuple):
    """One trial's way to one rung. ``split`` is a place among the cell's splits."""

    cell: "Cell"
    split: int
    number: int
    rung: int

    @property
    def trial(self) -> Trial:
        return self.cell.trial(self.number)

    @property
    def repeat(self) -> int:
        return self.cell.survey.repeats[self.split][0]

    @property
    def stint(self) -> Stint:
        return self.trial.ids[self.split], pause_epoch(self.trial.config, self.rung)


class Cell:
    """``run_ids`` gives the id of each repeat of a config."""

    def __init__(
        self,
        grid: Grid,
        design: Design,
        survey: Survey,
        trials: int,
        run_ids: Callable[[Config], list[str]],
    ) -> None:
        self.grid, self.design, self.survey, self.run_ids = grid, design, survey, run_ids
        self.proposals = Proposals(survey.ranges, design.config["seed"], len(survey.splits) == 1)
        self.searches = [
            Halving(self.proposals, trials, survey.higher_is_better) for _ in survey.splits
        ]
        lengths = [r.values[-1] for r in survey.ranges if r.key == "optim.max_epoch"]
        optim = design.config["optim"] | ({"max_epoch": lengths[0]} if lengths else {})
        self.most_epochs = most_epochs(design.config | {"optim": optim}, trials)  # On one split.
        self._trials: dict[int, Trial] = {}

    def trial(self, number: int) -> Trial:
        if number not in self._trials:
            template, own, error = self.grid.template, self.grid.own[self.design.name], None
            try:
                config = template.resolve(own | self.proposals.trials[number])
            except InputError as refusal:  # Each value is allowed, but not these together.
                config, error = template.resolve(own), str(refusal)
            runs, marks = self.run_ids(config), ("trial", number, error, self.grid.baseline)
            ids = [digest(runs[repeats[0]], *marks) for repeats in self.survey.repeats]
            self._trials[number] = Trial(config, ids, error)
        return self._trials[number]

    def follow(
        self, split: int, known: Callable[[Stint], Score | None], scratch: Path
    ) -> list[Stage]:
        """Advances a split's search as far as scores are known, and returns what it lacks."""
        search = self.searches[split]
        while stages := [Stage(self, split, *wanted) for wanted in search.wanted]:
            scores = [self._settled(stage) or known(stage.stint) for stage in stages]
            if None in scores:
                return [stage for stage, score in zip(stages, scores, strict=True) if not score]
            for number in search.advance(list(filter(None, scores))):
                resume.path(scratch, self.trial(number).ids[split]).unlink(missing_ok=True)
        return []

    def _settled(self, stage: Stage) -> Score | None:
        if stage.trial.error:
            return Score("failed", error=stage.trial.error)
        before = self.searches[stage.split].scores[stage.number]
        return before[-1] if before and before[-1].status == "complete" else None

    def outcome(self) -> Search:
        survey, ended = self.survey, [None if s.wanted else s for s in self.searches]
        return Search(
            *(survey.ranges, survey.metric, survey.higher_is_better, survey.splits),
            trials=self.proposals.trials if any(ended) else [],
            scores=[[scores[-1] for scores in s.scores] if s else [] for s in ended],
            winners=[s.winner if s else None for s in ended],
        )


def candidates(grid: Grid, space: list[Range] | None) -> dict[str, list[Range]]:
    """Returns what each cell would search, if it read every key. It keeps what its row sets."""
    found = {}
    for design in grid.designs:
        fixed = set(grid.own[design.name])
        if grid.baseline or design.config["model"]["budget"]:
            fixed.add("gnn.dim_inner")
        offered = ranges.declared(design.config, grid.template) if space is None else space
        found[design.name] = [one for one in offered if one.key not in fixed]
    for one in space or ():
        if grid.keys.get(one.alias, one.key) != one.key:
            raise InputError(f"The grid and the space both have the alias {one.alias}.")
        if one.key in grid.keys.values() and not any(one in own for own in found.values()):
            raise InputError(f"{one.key} is a row of both the grid and the space. Drop one.")
    return _keeping_cells_apart(grid.designs, found)


def _keeping_cells_apart(
    designs: Iterable[Design], found: dict[str, list[Range]]
) -> dict[str, list[Range]]:
    """An ablation's preset may set nothing but searched keys. Those must then stay as they are."""
    twins: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for design in designs:
        values, searched = dict(flatten(design.config)), {r.key for r in found[design.name]}
        rest = [pair for pair in values.items() if pair[0] not in searched]
        twins[repr(rest)][design.name] = values
    for group in twins.values():
        for name in group:
            found[name] = [
                one
                for one in found[name]
                if len({repr(values.get(one.key)) for values in group.values()}) == 1
            ]
    return found
