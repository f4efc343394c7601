"""What ``train`` and ``grid`` share: from designs to a closing table and an exit code."""

import argparse
import time
from collections import Counter

from graphgym_ext import terminal
from graphgym_ext.cli import FAILED_RUNS
from graphgym_ext.report import summary
from graphgym_ext.results import ResultStore
from graphgym_ext.study.designs import Grid
from graphgym_ext.study.executor import Executor
from graphgym_ext.study.local import local_executor
from graphgym_ext.study.schedule import Work
from graphgym_ext.study.session import Session
from graphgym_ext.terminal import Bar, count

_SHOWN_FAILURES = 5
_NEAR_BUDGET = 0.05


def run_study(study: Grid, args: argparse.Namespace, report: bool) -> int:
    """Trains what is left of a study, summarises it, and returns the exit code."""
    job = Session(study, args.repeat)
    designs = len(study.designs)
    print(
        f"{count(designs, 'design')} x {count(args.repeat, 'repeat')} = "
        f"{count(designs * args.repeat, 'run')}, in {study.folder}",
        flush=True,
    )
    if args.dry_run:
        summary.print_designs(study.designs)
        return 0
    try:
        with ResultStore(study.folder) as store:
            with _executor(study, args) as executor:
                with Bar("Checking", designs, "designs") as bar:
                    plan = job.prepare(executor, bar.finish)
                _note_budgets(job.off_budget)
                finished = store.adopt(plan)
                executor.scratch = store.scratch.resolve()
                if finished:
                    print(f"{count(len(finished), 'run')} finished earlier.")
                ours = _train(job, job.pending(finished, args.shard), executor, store)
            statuses = store.aggregate()
    except (KeyboardInterrupt, OSError) as error:
        error.add_note("Finished runs are kept. The same command resumes.")
        raise
    summary.print_summary(study.folder, statuses)
    if report and statuses["ok"] and not statuses["missing"]:
        from graphgym_ext.report import write_report

        print(f"Report: {write_report(study.folder)}")
    if args.mark_done and not statuses["missing"] and not statuses["failed"]:
        args.config.rename(f"{args.config}_done")
    outcome = ours if args.shard else statuses
    return FAILED_RUNS if outcome["failed"] or outcome["diverged"] else 0


def _executor(study: Grid, args: argparse.Namespace) -> Executor:
    accelerator = study.designs[0].config["accelerator"]
    threads = max(design.config["num_threads"] for design in study.designs)
    if args.executor == "ray":
        from graphgym_ext.study.cluster import RayExecutor

        return RayExecutor(accelerator, args.workers, threads)
    return local_executor(accelerator, args.workers, threads)


def _note_budgets(off_budget: dict[str, float]) -> None:
    far = {name: abs(off) for name, off in off_budget.items() if abs(off) > _NEAR_BUDGET}
    if far:
        worst = max(far, key=far.__getitem__)
        print(
            f"No width comes within {_NEAR_BUDGET:.0%} of the budget for "
            f"{count(len(far), 'design')}; {worst} is at {off_budget[worst]:+.0%}. "
            "A larger budget or fewer attention heads gives finer steps."
        )


def _train(job: Session, runs: list[Work], executor: Executor, store: ResultStore) -> Counter[str]:
    statuses: Counter[str] = Counter()
    if not runs:
        return statuses
    print(f"Training {count(len(runs), 'run')} on {executor.describe()}.", flush=True)
    names = {run.id: design.name for design in job.study.designs for run in design.runs}
    epochs = sum(run.spec.config["optim"]["max_epoch"] for run in runs)
    shown: set[tuple[str, str]] = set()
    start = time.monotonic()
    with Bar("Training", len(runs), "runs", epochs) as bar:
        for result in job.train(executor, runs, bar.step):
            store.write(result)
            record = result.record
            statuses[record.status] += 1
            bar.finish(1, record.epochs, record.config["optim"]["max_epoch"])
            problem = (record.status, (record.error or "").strip().rpartition("\n")[2])
            if record.status != "ok" and problem not in shown and len(shown) < _SHOWN_FAILURES:
                shown.add(problem)
                bar.say(f"{names[record.id]}, seed {record.seed}, {problem[0]}. {problem[1]}")
    print(f"Trained in {terminal.duration(time.monotonic() - start)}.")
    return statuses
