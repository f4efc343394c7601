"""The order of a search: survey the cells, train trials round by round, then train the winners."""

import time
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from filelock import FileLock

from graphgym_ext.config import identity
from graphgym_ext.config.dataset import split_rule
from graphgym_ext.config.template import without_defaults
from graphgym_ext.config.tree import Config
from graphgym_ext.errors import InputError
from graphgym_ext.results import Design, Plan, ResultStore
from graphgym_ext.results.plan import UNDECIDED
from graphgym_ext.results.search import CHOICE, Range, Score
from graphgym_ext.results.trials import Journal, Stint, write_winners
from graphgym_ext.runner.cohorts import RunSpec, cohort_key
from graphgym_ext.runner.loader import data_key
from graphgym_ext.runner.records import Paused
from graphgym_ext.study.designs import Grid
from graphgym_ext.study.executor import Executor, Lost
from graphgym_ext.study.schedule import Work
from graphgym_ext.study.search import halving, ranges, work
from graphgym_ext.study.search.cells import Cell, Stage, candidates
from graphgym_ext.study.session import MAX_RUNS, OTHER_DATA, Execution, Session
from graphgym_ext.study.watch import OnEpoch, Subject
from graphgym_ext.study.work import rough_cost
from graphgym_ext.terminal import Bar, count, duration
from graphgym_ext.train import resume

MAX_TRIALS = 10_000
_SHOWN_SPACES = 12

Place = tuple[Cell, int]  # A cell, and the place of one of its splits.


@dataclass(frozen=True)
class _Carried:
    """Turns into a checkpoint's content only as it is sent, so that few are in memory at once."""

    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self.path.read_bytes() if self.path.exists() else b"",)


class Tuning(Session):
    """A session whose designs are cells. A shard takes whole searches, and trains their winners."""

    def __init__(
        self,
        space: list[Range] | None,
        trials: int,
        grid: Grid,
        how: Execution,
        quiet: bool = False,
        on_epoch: OnEpoch | None = None,
    ) -> None:
        if not isinstance(trials, Integral) or not 1 <= trials <= MAX_TRIALS:
            raise InputError(
                f"trials must be a whole number from 1 to {MAX_TRIALS:,}, not {trials!r}."
            )
        if trials * len(grid.designs) > MAX_RUNS:
            raise InputError(f"This search has more than the limit of {MAX_RUNS:,} trials.")
        self.space: list[Range] | None = space
        self.count: int = int(trials)
        self.offered: dict[str, list[Range]] = candidates(grid, space)
        self._cell_of: dict[str, str] = {}  # For each winner's name.
        super().__init__(grid, how, quiet, on_epoch)

    def preview(self) -> None:
        self.users = identity.UsersCode()
        with self._executor() as executor:
            self._plan(executor)
            self._survey(executor)

    def _sources(self) -> dict[str, bytes]:
        sources = super()._sources()
        for one in self.space or ():  # It may name the user's components too.
            for value in one.values if one.kind == CHOICE else ():
                sources |= self.users.used_by({one.key: value}, own_loss=True).sources
        return sources

    def _survey(self, executor: Executor) -> list[Cell]:
        designs, questions = self.grid.designs, []
        for design in designs:
            ready = self._prepared[design.name]
            words = self.users.used_by(ready.config, ready.own_loss).words
            question = work.Question(
                ready.config, self.offered[design.name], words, self.how.repeat
            )
            questions.append({design.name: question})
        found = dict(executor.map(work.survey, questions, lambda _: None))
        if lost := next((name for name in found if isinstance(found[name], Lost)), None):
            raise InputError(f"{lost} cannot be tuned. {found[lost].reason}")
        surveys = [found[design.name] for design in designs]
        if not any(survey.ranges for survey in surveys):
            raise InputError("There is nothing to tune: no design reads a key of the space.")
        if self.space is None:
            named = ranges.with_short_aliases([s.ranges for s in surveys], self.grid.keys)
            surveys = [replace(s, ranges=own) for s, own in zip(surveys, named, strict=True)]
        cells = [
            Cell(
                self.grid,
                d,
                survey,
                self.count,
                partial(self._run_ids, ready=self._prepared[d.name]),
            )
            for d, survey in zip(designs, surveys, strict=True)
        ]
        self._describe(cells)
        return cells

    def _describe(self, cells: list[Cell]) -> None:
        for cell in cells[:_SHOWN_SPACES]:
            keys = "".join(f"\n  {one.key} {one}" for one in cell.survey.ranges)
            self.say(
                f"{cell.design.name} searches:{keys or ' nothing, so its trials differ by seed'}"
            )
        if len(cells) > _SHOWN_SPACES:
            self.say(f"... and {count(len(cells) - _SHOWN_SPACES, 'more design')}")
        splits = max(len(cell.searches) for cell in cells)
        most = sum(cell.most_epochs * len(cell.searches) for cell in cells)
        runs = sum(cell.design.config["optim"]["max_epoch"] for cell in cells) * self.how.repeat
        self.say(
            f"Each design gets {count(self.count, 'trial')}"
            f"{f', on each of {splits} splits' * (splits > 1)}. That is at most {most:,} epochs, "
            f"{most / runs:.1f} times the {runs:,} of the final runs."
        )

    def _adopt(
        self, executor: Executor, store: ResultStore, plan: Plan
    ) -> tuple[list[Design], list[Work]]:
        cells, journal = self._survey(executor), Journal(store.folder)
        places = [(cell, split) for cell in cells for split in range(len(cell.searches))]
        index, parts = self.how.shard or (0, 1)
        ours = places[index % parts :: parts]
        store.scratch.mkdir(parents=True, exist_ok=True)
        executor.scratch = scratch = store.scratch.resolve()
        self._search(executor, journal, ours, scratch)
        # Under the lock, each shard's plan holds all that the one before it knew.
        with FileLock(scratch / "search"):
            journal.read()
            for cell, split in places:
                cell.follow(split, journal.scores.get, scratch)
            winners = self._winners(executor, cells)
            designs = [_decided(cell, winners) for cell in cells]
            finished = store.adopt(replace(plan, designs=designs, code=self._late | plan.code))
            write_winners(store.folder, {w.name: _pinned(w, *at) for at, w in winners.items()})
        own = [winners[place] for place in ours]
        return own, self._unfinished(self._work(own), finished)

    def _search(
        self, executor: Executor, journal: Journal, places: list[Place], scratch: Path
    ) -> None:
        tried, start = set[Stint](), time.monotonic()

        def known(stint: Stint) -> Score | None:
            """What failed under an earlier command is tried again."""
            score = journal.scores.get(stint)
            return None if score and score.status == "failed" and stint not in tried else score

        epochs = sum(cell.most_epochs for cell, _ in places)
        function = partial(work.train, self.grid.baseline)
        with Bar("Searching", self.count * len(places), "trials", epochs, self.quiet) as bar:
            while stages := [s for cell, at in places for s in cell.follow(at, known, scratch)]:
                if not tried:
                    self.say(f"Searching on {executor.describe()}.")
                # Cells that share a trial may want it at two rungs. The later one has to wait.
                due = {s.stint[0]: s for s in sorted(stages, key=lambda s: -s.stint[1])}
                runs = [
                    self._trial_work(s, None if executor.shares_disk else scratch)
                    for s in due.values()
                ]
                subjects = {id: _trial_subject(stage) for id, stage in due.items()}
                for id, news in self._stream(executor, function, runs, subjects, bar):
                    stage = due[id]
                    score = self._score(news, stage.cell, scratch)
                    journal.add(stage.stint, score)
                    tried.add(stage.stint)
                    if score.status in ("complete", "diverged"):
                        resume.path(scratch, id).unlink(missing_ok=True)
                    keys = stage.cell.proposals.trials[stage.number]
                    self.watch.paused(subjects[id], keys | vars(score))
                    bar.finish(int(stage.rung == 0), 0, 0)
                    if score.error:
                        who = f"{stage.cell.design.name}, trial {stage.number}"
                        self._complain(bar, who, "failed", score.error)
                journal.flush()
        if tried:
            self.say(f"Searched in {duration(time.monotonic() - start)}.")

    def _trial_work(self, stage: Stage, carried_from: Path | None) -> Work:
        config, (id, until) = stage.trial.config, stage.stint
        spec = RunSpec(
            *(id, config, config["seed"] + MAX_RUNS + stage.number),  # No repeat has this seed.
            repeat=stage.repeat,
            until=until,
            state=carried_from and _Carried(resume.path(carried_from, id)),
            watched=self.watch.wants(_trial_subject(stage)),
        )
        done = halving.pause_epoch(config, stage.rung - 1) if stage.rung else 0
        cost = rough_cost(config, self._prepared[stage.cell.design.name].size, until - done)
        return Work(spec, data_key(config), f"{cohort_key(config)} {until}", cost)

    def _score(self, news: Any, cell: Cell, scratch: Path) -> Score:
        if not isinstance(news, Paused):
            return Score("failed", error=news.record.error)
        if news.data_fingerprint != self._prepared[cell.design.name].fingerprint:
            return Score("failed", error=OTHER_DATA)
        if news.state:
            resume.save(scratch, news.id, news.state)
        return news.score

    def _subject(self, design: Design, repeat: int) -> Subject:
        return Subject(self._cell_of[design.name], repeat, design.config)

    def _winners(self, executor: Executor, cells: list[Cell]) -> dict[Place, Design]:
        """Returns a prepared design for each search that has ended, with its split's runs.

        If every trial failed, the first stands in, so that its runs record the failure.
        """
        found = {}
        for cell in cells:
            outcome = cell.outcome()
            for split, search in enumerate(cell.searches):
                if not search.wanted:
                    name = outcome.winner_name(cell.design.name, split)
                    found[cell, split] = Design(name, {}, cell.trial(search.winner or 0).config, [])
                    self._cell_of[name] = cell.design.name
        if found:
            self._identify(executor, list(found.values()))
        for (cell, split), design in found.items():
            design.runs = [design.runs[repeat] for repeat in cell.survey.repeats[split]]
        return found


def _trial_subject(stage: Stage) -> Subject:
    return Subject(stage.cell.design.name, stage.repeat, stage.trial.config, stage.number)


def _decided(cell: Cell, winners: dict[Place, Design]) -> Design:
    """Returns the cell as the plan has it, with its winners' runs."""
    own = [winners.get((cell, split)) for split in range(len(cell.searches))]
    known = {run.repeat: run for winner in own if winner for run in winner.runs}
    runs = [
        known.get(run.repeat, replace(run, id=f"{UNDECIDED}-{run.id}")) for run in cell.design.runs
    ]
    config = own[0].config if len(own) == 1 and own[0] else cell.design.config
    return replace(cell.design, config=config, runs=runs, search=cell.outcome())


def _pinned(winner: Design, cell: Cell, split: int) -> Config:
    """Returns a short config. On any split but its own, a winner has seen test items."""
    config, index = without_defaults(winner.config), cell.survey.splits[split]
    folds = split_rule(winner.config).folds
    if len(cell.searches) > 1 and not (folds and index >= folds):
        config["dataset"]["split_index"] = index
    return config
