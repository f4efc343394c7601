"""Reading a results folder: ours, finished or not, or stock GraphGym's."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from graphgym_ext.errors import InputError
from graphgym_ext.results import layout, stock
from graphgym_ext.results.plan import Design, Plan
from graphgym_ext.results.record import RunRecord

if TYPE_CHECKING:
    import numpy as np

    from graphgym_ext.results.uncertainty import Influence

_DAMAGED = "Its files are damaged. The same command trains it again."


@dataclass
class StoredDesign:
    """A design with a record for every planned run. Runs not there yet have status ``missing``."""

    design: Design
    folder: Path
    records: list[RunRecord]
    plan: Plan = field(default_factory=lambda: Plan([]))
    stock: bool = False

    @property
    def ok(self) -> list[RunRecord]:
        return [record for record in self.records if record.status == "ok"]

    @cached_property
    def values(self) -> layout.Row:
        """Its value for each alias. Those that only other sub-grids sweep come from its config."""
        values = dict(self.design.aliases)
        for alias in self.plan.keys.keys() - values.keys():
            section, _, name = self.plan.keys[alias].rpartition(".")
            settings = self.design.config.get(section, {}) if section else self.design.config
            if name in settings:
                values[alias] = settings[name]
        return values

    def influence(self, record: RunRecord) -> "tuple[Influence, np.ndarray] | None":
        """How far each item moved the score that one run reports, and the item's region."""
        import numpy as np

        path = self.folder / str(record.seed) / layout.PREDICTIONS
        if record.item_se is None or not path.exists():
            return None
        with np.load(path, allow_pickle=False) as arrays:
            influence = arrays["unit"].astype(np.int64), arrays["influence"].astype(np.float64)
            return influence, arrays["region"].astype(np.int64)

    def stats(self, record: RunRecord, split: str) -> list[layout.Row]:
        """One run's rows for a split, by epoch."""
        path = self.folder / str(record.seed) / split / layout.STATS
        if self.stock:
            return stock.read_stats(path)
        if not path.exists():
            return []
        try:
            return orjson.loads(b"[%s]" % path.read_bytes().strip().replace(b"\n", b","))
        except orjson.JSONDecodeError as error:
            raise InputError(
                f"{path} is damaged. Delete {path.parents[1]} and run the same command again."
            ) from error


def read_folder(root: Path, metric: str = "auto") -> list[StoredDesign]:
    """Reads the output of one command, or a folder of single designs as GraphGym's scripts make."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    designs = _read_one(root, metric) or _read_many(root, metric)
    if not designs:
        raise InputError(
            f"{root} holds no results: neither a {layout.PLAN} nor GraphGym's numbered run folders."
        )
    _name_datasets_alike(designs)
    return designs


def _read_one(root: Path, metric: str) -> list[StoredDesign]:
    if (root / layout.PLAN).exists():
        plan = Plan.read(root / layout.PLAN)
        return [_read_planned(d, plan.folder(root, d), plan) for d in plan.designs]
    folders = layout.run_folders(root)
    if not folders:
        return []
    name = root.resolve().name
    records = [record for record in map(layout.read_whole, folders) if record]
    if records:  # One design of a grid.
        return [StoredDesign(Design(name, {}, records[0].config, []), root, records)]
    config = stock.read_config(root)
    records = [stock.read_run(path, config, metric, n) for n, path in enumerate(folders)]
    return [StoredDesign(Design(name, {}, config, []), root, records, stock=True)]


def _read_many(root: Path, metric: str) -> list[StoredDesign]:
    """Reads a folder of single designs, whose aliases are known only from their names."""
    designs = []
    for folder in layout.subfolders(root):
        for stored in _read_one(folder, metric):
            if stored.folder != folder:
                raise InputError(f"{root} holds whole grids. Name one of them, such as {folder}.")
            designs.append(stored)
    names = [stock.parse_name(stored.folder.name) for stored in designs]
    several = len({base for base, _ in names}) > 1
    for stored, (base, aliases) in zip(designs, names, strict=True):
        stored.design.name = stored.folder.name
        stored.design.aliases = {"config": base} | aliases if several else aliases
    return designs


def _read_planned(design: Design, folder: Path, plan: Plan) -> StoredDesign:
    records = []
    for run in design.runs:
        slot = folder / str(run.seed)
        record = layout.read_whole(slot)
        if record is None or record.id != run.id:
            damaged = record is None and (slot / layout.RECORD).exists()
            record = RunRecord(run.id, run.seed, run.repeat, _dataset(design), "missing", {})
            record.error = _DAMAGED if damaged else None
        if not (design.search and record.config):  # Each split may have its own winner.
            record.config = design.config
        record.repeat = run.repeat
        records.append(record)
    return StoredDesign(design, folder, records, plan)


def _dataset(design: Design) -> str:
    return str(design.config.get("dataset", {}).get("name", "unknown"))


def _name_datasets_alike(designs: list[StoredDesign]) -> None:
    """Runs that never loaded their data know it only by the config's spelling."""
    names = {_dataset(stored.design): run.dataset for stored in designs for run in stored.ok}
    for stored in designs:
        for record in stored.records:
            if record.status != "ok":
                record.dataset = names.get(_dataset(stored.design), record.dataset)
