"""The only writer of runs. A run's folder is either whole or absent."""

import shutil
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout

from graphgym_ext.errors import InputError
from graphgym_ext.results import layout, superseded
from graphgym_ext.results.plan import UNDECIDED, DamagedPlanError, Design, Plan
from graphgym_ext.results.record import RunRecord, RunResult
from graphgym_ext.terminal import count


class ResultStore:
    """A results folder in GraphGym's layout. Commands with the same plan may share one.

    Use it as a context manager: :meth:`adopt` a plan, :meth:`write` each run that is not finished
    yet, then :meth:`aggregate`.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.scratch = self.folder / layout.SCRATCH
        self._staging = self.scratch / f"writer-{uuid.uuid4().hex}"
        self.notices: list[str] = []
        self._alive: BaseFileLock | None = None
        self._slots: dict[str, list[tuple[Path, Design]]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._alive is not None:
            self._alive.release()
            self._alive = None
            shutil.rmtree(self._staging, ignore_errors=True)

    def adopt(
        self, plan: Plan, present_ids: Callable[[RunRecord], Iterable[str]] = lambda record: ()
    ) -> set[str]:
        """Makes ``plan`` the folder's plan, and returns the ids of the runs that need no training.

        Runs outside the plan move to ``superseded/``, and come back when a plan wants them.
        ``notices`` then says so. A run of format 1 stands in for any of its ``present_ids``.
        """
        path = self.folder / layout.PLAN
        with self._lock():
            found = superseded.find_runs(self.folder, plan.single)
            shelved = superseded.find_superseded(self.folder, plan.single)
            superseded.keep_former_ids(plan, found | shelved, present_ids)
            earlier = None
            with suppress(FileNotFoundError, DamagedPlanError):
                earlier = Plan.read(path)
            same = earlier is not None and self._agrees(plan, earlier)
            if self._others_alive() and not same:
                raise InputError(
                    f"Another command is writing different runs to {self.folder}. "
                    "Wait for it to end, or choose another out_dir."
                )
            if self._alive is None:
                self._staging.mkdir(exist_ok=True)
                self._alive = FileLock(self._staging / "alive", thread_local=False)
                self._alive.acquire()
            finished, shelf, moved = superseded.rearrange(self.folder, plan, found, self._staging)
            if not same or any(run.id not in finished for _, _, run in plan.slots(self.folder)):
                for stale in layout.report_files(self.folder):
                    stale.unlink()
            self._store_code(plan, set(earlier.code if earlier else ()))
            layout.write_atomic(path, plan.to_json(), durable=True)
        self.notices = _notices(shelf, moved, earlier, plan)
        self._slots.clear()
        for slot, design, run in plan.slots(self.folder):
            self._slots[run.id].append((slot, design))
        return finished

    def write(self, result: RunResult) -> None:
        """Stores a run of the adopted plan. It replaces a failed attempt, and nothing else."""
        record = result.record
        if record.id not in self._slots:
            raise KeyError(f"Run {record.id} is not in the adopted plan.")
        content = {f"{s}/{layout.STATS}": layout.to_json_lines(r) for s, r in result.stats.items()}
        content[layout.RECORD] = layout.to_json(record)
        if result.checkpoint is not None:
            content[layout.WEIGHTS] = result.checkpoint
        if result.predictions is not None:
            content[layout.PREDICTIONS] = result.predictions
        for slot, design in self._slots[record.id]:
            slot.parent.mkdir(exist_ok=True)
            if not (slot.parent / layout.CONFIG).exists():
                layout.write_atomic(slot.parent / layout.CONFIG, layout.to_yaml(design.config))
            self._publish(content, slot)
        if record.status != "failed":
            (self.scratch / f"{record.id}.pt").unlink(missing_ok=True)

    def aggregate(self, metric: str = "auto") -> Counter[str]:
        """Writes GraphGym's summaries and ``agg/runs.csv``, and counts the runs by status.

        ``metric`` chooses the best epoch of stock GraphGym's runs. Ours record their own.
        """
        from graphgym_ext.results.aggregate import aggregate  # Loads numpy.

        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder.")
        with self._lock():
            return aggregate(self.folder, metric)

    def _lock(self) -> BaseFileLock:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return FileLock(self.scratch / "lock")

    def _store_code(self, plan: Plan, earlier: set[str]) -> None:
        folder = self.folder / layout.CODE
        for path in list(folder.rglob("*.py")):
            if path.relative_to(folder).as_posix() in earlier - plan.code.keys():
                path.unlink()
        for name, source in plan.code.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            layout.write_atomic(folder / name, source)

    def _agrees(self, *plans: Plan) -> bool:
        ours, theirs = ({path: run.id for path, _, run in p.slots(self.folder)} for p in plans)
        return ours.keys() == theirs.keys() and all(
            id == theirs[path] or id.startswith(UNDECIDED) or theirs[path].startswith(UNDECIDED)
            for path, id in ours.items()
        )

    def _others_alive(self) -> bool:
        """Whether another command has adopted this folder. Clears up after those that died."""
        alive = False
        for staging in set(self.scratch.glob("writer-*")) - {self._staging}:
            try:
                FileLock(staging / "alive").acquire(blocking=False).lock.release()
            except Timeout:
                alive = True
            else:
                shutil.rmtree(staging, ignore_errors=True)
        return alive

    def _publish(self, content: dict[str, bytes], slot: Path) -> None:
        """Builds the run's folder out of sight and on the disk, then names it in one step."""
        draft = self._staging / uuid.uuid4().hex
        try:
            draft.mkdir()
            for name, data in content.items():
                if "/" in name:
                    (draft / name).parent.mkdir()
                (draft / name).write_bytes(data)
            for path in (*draft.rglob("*"), draft):
                layout.flush(path)
            try:
                draft.rename(slot)
            except OSError:
                if not slot.exists():
                    raise
                with self._lock():
                    self._replace_unfinished(draft, slot)
            layout.flush(slot.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _replace_unfinished(self, draft: Path, slot: Path) -> None:
        present = layout.read_whole(slot)
        if present is None:
            superseded.set_aside(self.folder, [slot])
            slot.parent.mkdir(exist_ok=True)
        elif present.status == "failed":
            slot.rename(Path(tempfile.mkdtemp(dir=self._staging), "failed"))
        else:
            return  # Another command finished the same run first.
        draft.rename(slot)


def _notices(shelf: Path | None, moved: superseded.Found, old: Plan | None, new: Plan) -> list[str]:
    damaged = sum(run is None and (path / layout.RECORD).exists() for path, run in moved.items())
    others = sum(not run or run.status != "failed" for run in moved.values()) - damaged
    notices = []
    if damaged:
        notices.append(f"Moved {count(damaged, 'damaged run')} to {shelf}, to be trained again.")
    if others:
        way = "undo the change and run it again."
        if old and old.command not in ("", new.command):
            way = f"run, on the same files: {old.command}"
        notices.append(
            f"Moved {count(others, 'run')} that this study does not ask for to {shelf}. They come "
            f"back, with no training, if you {way}\n"
            "To keep two studies side by side, give each its own name_tag."
        )
    return notices
