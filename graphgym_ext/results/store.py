"""The only writer of runs. A run's folder is either whole or absent."""

import shutil
import tempfile
import uuid
from collections import Counter, defaultdict
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout

from graphgym_ext.errors import InputError
from graphgym_ext.results import layout, superseded
from graphgym_ext.results.plan import Design, Plan
from graphgym_ext.results.record import RunResult


class ResultStore:
    """A results folder in GraphGym's layout. Commands with the same plan may share one.

    Use it as a context manager: :meth:`adopt` a plan, :meth:`write` each run that is not finished
    yet, then :meth:`aggregate`.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.scratch = self.folder / layout.SCRATCH
        self._staging = self.scratch / f"writer-{uuid.uuid4().hex}"
        self._alive: BaseFileLock | None = None
        self._slots: dict[str, list[tuple[Path, Design]]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._alive is not None:
            self._alive.release()
            self._alive = None
            shutil.rmtree(self._staging, ignore_errors=True)

    def adopt(self, plan: Plan) -> set[str]:
        """Makes ``plan`` the folder's plan, and returns the ids of the runs that need no training.

        Runs outside the plan move to ``superseded/``, and come back when a plan wants them.
        """
        content, path = plan.to_json(), self.folder / layout.PLAN
        with self._lock():
            if self._others_alive() and not (path.exists() and self._agrees(plan, Plan.read(path))):
                raise InputError(
                    f"Another command is writing different runs to {self.folder}. "
                    "Wait for it to end, or choose another out_dir."
                )
            if self._alive is None:
                self._staging.mkdir(exist_ok=True)
                self._alive = FileLock(self._staging / "alive", thread_local=False)
                self._alive.acquire()
            finished = superseded.rearrange(self.folder, plan, self._staging)
            layout.write_atomic(path, content)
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

    def _agrees(self, *plans: Plan) -> bool:
        ours, theirs = ({path: run.id for path, _, run in p.slots(self.folder)} for p in plans)
        return ours == theirs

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
        """Builds the run's folder out of sight, then gives it its name in one step."""
        draft = self._staging / uuid.uuid4().hex
        try:
            draft.mkdir()
            for name, data in content.items():
                if "/" in name:
                    (draft / name).parent.mkdir()
                (draft / name).write_bytes(data)
            try:
                draft.rename(slot)
            except OSError:
                if not slot.exists():
                    raise
                with self._lock():
                    self._replace_unfinished(draft, slot)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _replace_unfinished(self, draft: Path, slot: Path) -> None:
        present = layout.read_record(slot)
        if present is None:
            superseded.set_aside(self.folder, [slot])
            slot.parent.mkdir(exist_ok=True)
        elif present.status == "failed":
            slot.rename(Path(tempfile.mkdtemp(dir=self._staging), "failed"))
        else:
            return  # Another command finished the same run first.
        draft.rename(slot)
