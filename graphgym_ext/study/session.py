"""The order of a study: check the designs, find what is left, train it, and aggregate."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

from graphgym_ext.config import identity, plugins
from graphgym_ext.config.dataset import other_loaders
from graphgym_ext.config.tree import Config
from graphgym_ext.data.cache import digest
from graphgym_ext.errors import InputError
from graphgym_ext.report import summary
from graphgym_ext.results import Design, Plan, PlannedRun, ResultStore
from graphgym_ext.results.record import NEAR_BUDGET
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.runner.loader import data_key
from graphgym_ext.runner.records import failed
from graphgym_ext.study import schedule, work
from graphgym_ext.study.designs import Grid
from graphgym_ext.study.executor import Executor, Function, Interim, Lost
from graphgym_ext.study.local import local_executor
from graphgym_ext.study.schedule import Work
from graphgym_ext.study.watch import OnEpoch, Subject, Watch
from graphgym_ext.terminal import Bar, count, duration

MAX_RUNS = 1_000_000
_SHOWN_FAILURES, _SHOWN_LINES = 5, 16
OTHER_DATA = "Its worker read other data than the grid began with."


@dataclass(frozen=True)
class Execution:
    """How often, where and which part of a grid trains. ``shard`` is ``(index, count)``."""

    repeat: int = 1
    workers: int | None = None
    executor: str = "local"
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name, value, least in (("repeat", self.repeat, 1), ("workers", self.workers or 0, 0)):
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
        if self.executor not in ("local", "ray"):
            raise InputError(f"executor must be local or ray, not {self.executor!r}.")
        if self.shard and not 0 <= self.shard[0] <= self.shard[1] > 0:
            raise InputError(f"shard is (I, N) with I from 0 to N, not {self.shard}.")


class Session:
    """One call or command. Failures are shown even if it is ``quiet``."""

    def __init__(
        self, grid: Grid, how: Execution, quiet: bool = False, on_epoch: OnEpoch | None = None
    ) -> None:
        designs, runs = len(grid.designs), len(grid.designs) * how.repeat
        if runs > MAX_RUNS:
            raise InputError(
                f"{designs:,} designs with --repeat {how.repeat:,} are more than the limit of "
                f"{MAX_RUNS:,} runs."
            )
        self.grid, self.how, self.quiet, self.on_epoch = grid, how, quiet, on_epoch
        self.trained: Counter[str] = Counter()  # How the runs that this session trained ended.
        self._prepared: dict[str, work.Prepared] = {}
        self._data: dict[str, str] = {}
        self._code: dict[str, str] = {}
        self._late: dict[str, bytes] = {}  # The user's files that were imported only by running.
        self._problems: set[tuple[str, str]] = set()
        self.say(
            f"{count(designs, 'design')} x {count(how.repeat, 'repeat')} = {count(runs, 'run')}, "
            f"in {grid.folder}"
        )

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, flush=True)

    def preview(self) -> None:
        """Says what would be trained."""
        if not self.quiet:
            summary.print_designs(self.grid.designs)

    def run(self, command: str, given: list[str]) -> None:
        """Trains what the folder lacks, and aggregates it. The arguments go into the plan."""
        self.users, folder = identity.UsersCode(), self.grid.folder
        self.watch = Watch(folder, [design.config for design in self.grid.designs], self.on_epoch)
        try:
            with self.watch, ResultStore(folder) as store:
                with self._executor() as executor:
                    plan = replace(self._plan(executor), command=command, given=given)
                    designs, runs = self._adopt(executor, store, plan)
                    for notice in store.notices:
                        self.say(notice)
                    if runs:
                        executor.scratch = store.scratch.resolve()
                        self._train(executor, store, designs, runs)
                store.aggregate()
        except (KeyboardInterrupt, OSError) as error:
            error.add_note("Finished runs are kept. The same command resumes.")
            raise

    def _adopt(
        self, executor: Executor, store: ResultStore, plan: Plan
    ) -> tuple[list[Design], list[Work]]:
        """Makes the plan the folder's. Returns the prepared designs, and this shard's work."""
        finished = store.adopt(plan, partial(identity.present_ids, users=self.users))
        runs = self._work(plan.designs)
        index, parts = self.how.shard or (0, 1)
        ours = schedule.shard(runs, index % parts, parts) if parts > 1 else runs
        return plan.designs, self._unfinished(ours, finished)

    def _unfinished(self, runs: list[Work], finished: set[str]) -> list[Work]:
        if finished:
            self.say(f"{count(len(finished), 'run')} finished earlier.")
        return [run for run in runs if run.spec.id not in finished]

    def _executor(self) -> Executor:
        accelerator = self.grid.designs[0].config["accelerator"]
        threads = max(design.config["num_threads"] for design in self.grid.designs)
        if self.how.executor == "ray":
            from graphgym_ext.study.cluster import RayExecutor

            return RayExecutor(accelerator, self.how.workers, threads)
        return local_executor(accelerator, self.how.workers, threads)

    def _plan(self, executor: Executor) -> Plan:
        """Checks every design against its data, and gives its runs their ids."""
        designs, loaded = self.grid.designs, plugins.loaded()
        executor.sources = self._sources() | plugins.sources()
        self._identify(executor, designs)
        understood = self._understood()
        for name, lines in understood.items():
            self.say("\n  ".join([f"{name}:", *lines]))
        self._note_budgets()
        return Plan(
            *(designs, self.grid.single, [plugin.name for plugin in loaded], self.grid.keys),
            modules=[plugin.module for plugin in loaded],
            code=self._late | dict(executor.sources),
            understood=understood,
        )

    def _sources(self) -> dict[str, bytes]:
        used = (self.users.used_by(design.config, own_loss=True) for design in self.grid.designs)
        return {file: text for code in used for file, text in code.sources.items()}

    def _identify(self, executor: Executor, designs: list[Design]) -> None:
        dynamic = (d.name for d in designs if self.users.used_by(d.config, own_loss=True).dynamic)
        self._prepare(executor, designs, frozenset(dynamic))
        for design in designs:
            self._late |= self._prepared[design.name].imported
        for design in designs:
            ready = self._prepared[design.name]
            self._code[design.name] = self.users.used_by(ready.config, ready.own_loss).digest
            ids = self._run_ids(ready.config, ready)
            design.runs = [PlannedRun(id, ready.config["seed"] + r, r) for r, id in enumerate(ids)]
            alone = not self._code[design.name] and not other_loaders()
            design.config = identity.without_users_keys(ready.config) if alone else ready.config

    def _run_ids(self, config: Config, ready: work.Prepared) -> list[str]:
        code = self.users.used_by(config, ready.own_loss)
        if code.dynamic:
            unseen = sorted(self._late.keys() - code.sources.keys())
            code = replace(code, digest=digest(code.digest, *map(self._late.get, unseen)))
        return identity.run_ids(config, ready.fingerprint, self.how.repeat, code)

    def _prepare(self, executor: Executor, designs: list[Design], to_try: frozenset[str]) -> None:
        by_data: dict[str, list[Design]] = defaultdict(list)
        for design in designs:
            self._data[design.name] = data_key(design.config)
            by_data[self._data[design.name]].append(design)
        step = math.ceil(len(designs) / executor.workers)
        batches = [
            work.Batch({d.name: d.config for d in same[at : at + step]}, self.grid.baseline, to_try)
            for same in by_data.values()
            for at in range(0, len(same), step)
        ]
        with Bar("Checking", len(designs), "designs", quiet=self.quiet) as bar:
            while batches:
                parcels, again = [{index: batch} for index, batch in enumerate(batches)], []
                for index, outcome in executor.map(work.prepare, parcels, bar.finish):
                    if not isinstance(outcome, Lost):
                        self._prepared |= outcome
                    elif batches[index].build_models:
                        # If a model killed the worker, its runs will fail and the others need not.
                        again.append(replace(batches[index], build_models=False))
                    else:
                        name = next(iter(batches[index].configs))
                        raise InputError(f"{name} cannot be loaded. {outcome.reason}")
                batches = again

    def _understood(self) -> dict[str, list[str]]:
        """Returns the lines on each dataset. Designs that read it otherwise add their own."""
        lines: dict[str, dict[str, None]] = defaultdict(dict)
        unweighted = defaultdict(list)
        for design in self.grid.designs:
            ready, name = self._prepared[design.name], design.config["dataset"]["name"]
            lines[name] |= dict.fromkeys(ready.understood)
            if ready.ignores_weights:
                unweighted[name].append(design.name)
        found = {name: list(own)[:_SHOWN_LINES] for name, own in lines.items()}
        for name, designs in unweighted.items():
            more = f" and {len(designs) - 3:,} more" * (len(designs) > 3)
            found[name].append(
                f"Edge weights are ignored, but as a feature, by {', '.join(designs[:3])}{more}."
            )
        return found

    def _note_budgets(self) -> None:
        off = {name: ready.off_budget for name, ready in self._prepared.items()}
        if far := [name for name in off if abs(off[name]) > NEAR_BUDGET]:
            worst = max(far, key=lambda name: abs(off[name]))
            self.say(
                f"No width comes within {NEAR_BUDGET:.0%} of the budget for "
                f"{count(len(far), 'design')}; {worst} is at {off[worst]:+.0%}. "
                "A larger budget or fewer attention heads gives finer steps."
            )

    def _work(self, designs: list[Design]) -> list[Work]:
        every = {}
        for design in designs:
            ready = self._prepared[design.name]
            cost = work.rough_cost(ready.config, ready.size)
            for run in design.runs:
                watched = self.watch.wants(self._subject(design, run.repeat))
                spec = RunSpec(run.id, ready.config, run.seed, run.repeat, watched=watched)
                every[run.id] = Work(spec, self._data[design.name], ready.cohort, cost)
        return list(every.values())

    def _subject(self, design: Design, repeat: int) -> Subject:
        return Subject(design.name, repeat, design.config)

    def _stream(
        self,
        executor: Executor,
        function: Function,
        runs: list[Work],
        subjects: dict[str, Subject],
        bar: Bar,
    ) -> Iterator[tuple[str, Any]]:
        """Yields what becomes of each run. Its epochs go to the watch."""
        specs = {run.spec.id: run.spec for run in runs}
        parcels = schedule.parcels(runs, executor.workers, whole_cohorts=executor.on_gpu)
        sent = ({run.spec.id: run.spec for run in parcel} for parcel in parcels)
        for id, news in executor.map(function, sent, bar.step):
            if isinstance(news, Interim):
                self.watch.show(subjects[id], news.news)
            else:
                yield id, failed(specs[id], news.reason) if isinstance(news, Lost) else news

    def _complain(self, bar: Bar, who: str, status: str, error: str | None) -> None:
        problem = (status, (error or "").strip().rpartition("\n")[2])
        if problem not in self._problems and len(self._problems) < _SHOWN_FAILURES:
            self._problems.add(problem)
            bar.say(f"{who}, {problem[0]}. {problem[1]}")

    def _train(
        self, executor: Executor, store: ResultStore, designs: list[Design], runs: list[Work]
    ) -> None:
        self.say(f"Training {count(len(runs), 'run')} on {executor.describe()}.")
        owners = {run.id: design for design in designs for run in design.runs}
        specs = {run.spec.id: run.spec for run in runs}
        subjects = {id: self._subject(owners[id], spec.repeat) for id, spec in specs.items()}
        epochs = sum(spec.config["optim"]["max_epoch"] for spec in specs.values())
        start = time.monotonic()
        with Bar("Training", len(runs), "runs", epochs, self.quiet) as bar:
            for id, result in self._stream(executor, work.train, runs, subjects, bar):
                design, expected = owners[id], self._prepared[owners[id].name].fingerprint
                if result.record.data_fingerprint not in (None, expected):
                    result = failed(specs[id], OTHER_DATA)
                record = result.record
                record.config, record.code = design.config, self._code[design.name]
                store.write(result)
                self.watch.ended(subjects[id], record)
                self.trained[record.status] += 1
                bar.finish(1, record.epochs, record.config["optim"]["max_epoch"])
                if record.status != "ok":
                    who = f"{design.name}, seed {record.seed}"
                    self._complain(bar, who, record.status, record.error)
        self.say(f"Trained in {duration(time.monotonic() - start)}.")
