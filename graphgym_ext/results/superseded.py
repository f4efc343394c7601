"""Making a folder agree with a new plan by moving runs, never by deleting them."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from graphgym_ext.results.layout import (
    AGG,
    CODE,
    CONFIG,
    PLAN,
    SUPERSEDED,
    read_whole,
    report_files,
    run_folders,
    subfolders,
)
from graphgym_ext.results.plan import Plan
from graphgym_ext.results.record import RunRecord

Found = dict[Path, RunRecord | None]

_SUMMARIES = re.compile(
    r"(plan|summary|stats|best)\.json|config\.yaml|events\.out\.tfevents\..*"
    r"|(runs|trials|trial_splits|(train|val|test)(_best|_bestepoch)?)\.csv"
)


def find_runs(root: Path, single: bool) -> Found:
    """Every run in a results folder. Stock GraphGym's have no record."""
    designs = [root] if single else subfolders(root)
    return {path: read_whole(path) for design in designs for path in run_folders(design)}


def find_superseded(root: Path, single: bool) -> Found:
    """Every run that was set aside before."""
    shelves = subfolders(root / SUPERSEDED) if (root / SUPERSEDED).is_dir() else []
    return {path: record for shelf in shelves for path, record in find_runs(shelf, single).items()}


def reusable(found: Found) -> dict[str, Path]:
    """Where each finished run lies. A failed one is tried again; a diverged one would repeat."""
    return {run.id: path for path, run in found.items() if run and run.status != "failed"}


def keep_former_ids(
    plan: Plan, found: Found, present_ids: Callable[[RunRecord], Iterable[str]]
) -> None:
    """Gives each planned run the id of a finished run of format 1 that computed the same."""
    finished = [run for run in found.values() if run and run.status != "failed"]
    former = {id: run.id for run in finished if run.format_version == 1 for id in present_ids(run)}
    former |= {run.id: run.id for run in finished}
    for design in plan.designs:
        design.runs = [replace(run, id=former.get(run.id, run.id)) for run in design.runs]


def rearrange(
    root: Path, plan: Plan, found: Found, staging: Path
) -> tuple[set[str], Path | None, Found]:
    """Sets aside what ``plan`` does not want of the ``found`` runs, and fetches what it does.

    Returns the finished ids, the new shelf if there is one, and the runs that stay on it.

    Each step is one rename, so after a crash the next call picks up where this one stopped.
    """
    wanted = {path: run.id for path, _, run in plan.slots(root)}
    kept = {path: run for path, run in found.items() if run and wanted.get(path) == run.id}
    unwanted = [path for path in found if path not in kept]
    new_shelf = set_aside(root, unwanted) if unwanted else None

    finished = reusable(dict(kept))
    shelved = reusable(find_superseded(root, plan.single))
    emptied = set()
    for path, run_id in wanted.items():
        source = finished.get(run_id) or shelved.get(run_id)
        if source is None or (path in kept and kept[path].status != "failed"):
            continue
        if path in kept:
            path.rename(Path(tempfile.mkdtemp(dir=staging), "failed"))
        if run_id in finished:  # Two designs that compute the same thing.
            source = shutil.copytree(source, Path(tempfile.mkdtemp(dir=staging), "copy"))
        else:
            emptied.add(source.parent if plan.single else source.parent.parent)
        path.parent.mkdir(exist_ok=True)
        source.rename(path)
        finished[run_id] = path

    for shelf in emptied:
        if not find_runs(shelf, plan.single):
            _clear_summaries(shelf)
    with contextlib.suppress(OSError):
        (root / SUPERSEDED).rmdir()
    moved = {new_shelf / p.relative_to(root): found[p] for p in unwanted} if new_shelf else {}
    return set(finished), new_shelf, {path: run for path, run in moved.items() if path.exists()}


def _clear_summaries(shelf: Path) -> None:
    """Removes what described runs that have all gone back. Any other file stays."""
    shutil.rmtree(shelf / CODE, ignore_errors=True)
    for path in report_files(shelf):
        path.unlink()
    for folder, _, names in os.walk(shelf, topdown=False):
        for name in filter(_SUMMARIES.fullmatch, names):
            Path(folder, name).unlink()
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def set_aside(root: Path, runs: list[Path]) -> Path:
    """Moves runs, with the files that describe them, to a shelf that is a results folder too."""
    (root / SUPERSEDED).mkdir(exist_ok=True)
    shelf = root / SUPERSEDED / time.strftime("%Y-%m-%d_%H-%M-%S")
    while shelf.exists():
        shelf = shelf.with_name(f"{shelf.name}+")
    shelf.mkdir()
    if (root / PLAN).exists():
        shutil.copyfile(root / PLAN, shelf / PLAN)
    if (root / CODE).is_dir():
        shutil.copytree(root / CODE, shelf / CODE, ignore=shutil.ignore_patterns("__pycache__"))
    designs = {path.parent for path in runs}
    described = [folder / name for folder in designs | {root} for name in (AGG, CONFIG)]
    for path in [*described, *report_files(root), *runs]:
        if path.exists():
            target = shelf / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    for folder in designs - {root}:
        with contextlib.suppress(OSError):
            folder.rmdir()
    return shelf
