"""One command's work: prepare the designs, find what is left to train, and train it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from graphgym_ext.config import plugins
from graphgym_ext.config.identity import run_ids
from graphgym_ext.errors import InputError
from graphgym_ext.results import Design, Plan, PlannedRun, RunResult
from graphgym_ext.runner.loader import data_key
from graphgym_ext.runner.records import failed
from graphgym_ext.runner.runs import RunSpec
from graphgym_ext.study import schedule, work
from graphgym_ext.study.designs import Grid
from graphgym_ext.study.executor import Executor, Lost
from graphgym_ext.study.schedule import Work

MAX_RUNS = 1_000_000

Progress = Callable[[int], None]


class Session:
    """The runs of a study. Call :meth:`prepare`, then :meth:`train`."""

    def __init__(self, study: Grid, repeat: int) -> None:
        if len(study.designs) * repeat > MAX_RUNS:
            raise InputError(
                f"{len(study.designs):,} designs with --repeat {repeat:,} are more than the limit "
                f"of {MAX_RUNS:,} runs."
            )
        self.study = study
        self.repeat = repeat
        self.runs: dict[str, Work] = {}
        self.off_budget: dict[str, float] = {}
        self._fingerprints: dict[str, str] = {}

    def prepare(self, executor: Executor, progress: Progress) -> Plan:
        """Checks every design against its data, and returns the plan. Counts designs."""
        by_data = defaultdict(list)
        for design in self.study.designs:
            by_data[data_key(design.config)].append(design)
        step = math.ceil(len(self.study.designs) / executor.workers)
        batches = [
            work.Batch({d.name: d.config for d in designs[at : at + step]}, self.study.baseline)
            for designs in by_data.values()
            for at in range(0, len(designs), step)
        ]
        prepared = _prepare(executor, batches, progress)
        for data, designs in by_data.items():
            for design in designs:
                self._add(design, data, prepared[design.name])
        names = [plugin.name for plugin in plugins.loaded()]
        return Plan(self.study.designs, self.study.single, names, self.study.keys)

    def pending(self, finished: set[str], shard: tuple[int, int] | None = None) -> list[Work]:
        """Returns the runs that are left, of one shard if given."""
        runs = schedule.shard(self.runs.values(), *shard) if shard else self.runs.values()
        return [run for run in runs if run.spec.id not in finished]

    def train(
        self, executor: Executor, runs: list[Work], progress: Progress
    ) -> Iterator[RunResult]:
        """Yields each run as it ends, however it ends. Counts epochs."""
        parcels = schedule.parcels(runs, executor.workers, whole_cohorts=executor.on_gpu)
        specs = ({run.spec.id: run.spec for run in parcel} for parcel in parcels)
        for id, outcome in executor.map(work.train, specs, progress):
            if isinstance(outcome, Lost):
                yield failed(self.runs[id].spec, outcome.reason)
            elif outcome.record.data_fingerprint not in (None, self._fingerprints[id]):
                yield failed(
                    self.runs[id].spec, "Its worker read other data than the grid began with."
                )
            else:
                yield outcome

    def _add(self, design: Design, data: str, prepared: work.Prepared) -> None:
        config = design.config = prepared.config
        self.off_budget[design.name] = prepared.off_budget
        ids = run_ids(config, prepared.fingerprint, self.repeat)
        design.runs = [PlannedRun(id, config["seed"] + r, r) for r, id in enumerate(ids)]
        for run in design.runs:
            spec = RunSpec(run.id, config, run.seed, run.repeat)
            self.runs[run.id] = Work(spec, data, prepared.cohort, prepared.cost)
            self._fingerprints[run.id] = prepared.fingerprint


def _prepare(
    executor: Executor, batches: list[work.Batch], progress: Progress
) -> dict[str, work.Prepared]:
    prepared: dict[str, work.Prepared] = {}
    again = []
    parcels = [{index: batch} for index, batch in enumerate(batches)]
    for index, outcome in executor.map(work.prepare, parcels, progress):
        batch = batches[index]
        if not isinstance(outcome, Lost):
            prepared |= outcome
        elif batch.build_models:
            # If a model is what killed the worker, its runs will fail and the others need not.
            again.append(replace(batch, build_models=False))
        else:
            raise InputError(f"{next(iter(batch.configs))} cannot be loaded. {outcome.reason}")
    return prepared | (_prepare(executor, again, progress) if again else {})
