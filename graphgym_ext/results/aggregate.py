"""GraphGym's summaries of each design and of the grid, with the test split included."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson

from graphgym_ext.results import events, layout
from graphgym_ext.results.curves import Curves
from graphgym_ext.results.layout import Row
from graphgym_ext.results.read import StoredDesign, read_folder
from graphgym_ext.results.table import run_rows
from graphgym_ext.results.trials import trial_tables

_NOT_IN_TABLES = ("lr", "lr_std", "eta", "eta_std", "params_std")
_TABLES = [split + kind for split in layout.SPLITS for kind in ("", "_best", "_bestepoch")]


def aggregate(root: Path, metric: str) -> Counter[str]:
    designs = read_folder(root, metric)
    tables = defaultdict(list)
    for stored in designs:
        counts = {"runs": len(stored.ok), "runs_planned": len(stored.records)}
        for name, row in _design_rows(stored).items():
            tables[name].append((stored.design.aliases, row | counts))

    (root / layout.AGG).mkdir(exist_ok=True)
    aliases = dict.fromkeys(alias for stored in designs for alias in stored.design.aliases)
    for name in filter(tables.get, _TABLES):
        rows = [
            {alias: choices.get(alias) for alias in aliases}
            # The design-space study calls its optim.max_epoch alias "epoch".
            | {f"measured_{k}" if k in aliases else k: v for k, v in row.items()}
            for choices, row in tables[name]
        ]
        layout.write_atomic(root / layout.AGG / f"{name}.csv", layout.to_csv(rows))
    layout.write_atomic(root / layout.AGG / "runs.csv", layout.to_csv(run_rows(designs)))
    if any(stored.design.search for stored in designs):
        for name, rows in trial_tables([stored.design for stored in designs]).items():
            layout.write_atomic(root / layout.AGG / f"{name}.csv", layout.to_csv(rows))
    return Counter(record.status for stored in designs for record in stored.records)


def _design_rows(stored: StoredDesign) -> dict[str, Row]:
    """The design's row in each table. Summaries that are up to date are not made again."""
    config, summary = stored.design.config, stored.folder / layout.AGG / "summary.json"
    if not stored.stock and any(record.status != "missing" for record in stored.records):
        dump, path = layout.to_yaml(config), stored.folder / layout.CONFIG
        if not path.exists() or path.read_bytes() != dump:
            layout.write_atomic(path, dump)
    if not stored.ok:
        return {}
    settings = [config.get(key) for key in ("round", "tensorboard_agg", "tensorboard_each_run")]
    source = [settings, *([record.id, record.time_s] for record in stored.ok)]
    with suppress(FileNotFoundError, orjson.JSONDecodeError):
        known = orjson.loads(summary.read_bytes())
        whole = all(path.stat().st_size for path in summary.parent.glob("*/*"))
        if not stored.stock and whole and known["source"] == source:
            return known["rows"]
    rows = _summarise(stored)
    layout.write_atomic(summary, layout.to_json({"source": source, "rows": rows}))
    return rows


def _summarise(stored: StoredDesign) -> dict[str, Row]:
    """Writes ``agg/<split>/`` from the runs that ended well. Validation chooses every epoch."""
    config, runs = stored.design.config, stored.ok
    digits = config.get("round", 4)
    logs = {split: [stored.stats(run, split) for run in runs] for split in layout.SPLITS}
    splits = {split: Curves.of(rows) for split, rows in logs.items() if all(rows)}
    best_epochs = np.array([run.best_epoch for run in runs])
    peak = _peak(splits["val"], str(runs[0].metric), runs[0].higher_is_better)

    (stored.folder / layout.AGG).mkdir(exist_ok=True)
    tables = {}
    for split, curves in splits.items():
        keys = [name for key in curves.keys for name in (key, f"{key}_std")]
        averaged = _mean_and_std(curves.values, digits)
        chosen = {"": curves.last, "_best": best_epochs, "_bestepoch": np.full(len(runs), peak)}
        values = _mean_and_std(np.stack([curves.at(at) for at in chosen.values()], 1), digits)
        # Stock GraphGym's only test row comes from the final weights, whichever epoch was best.
        epochs = np.maximum(list(chosen.values()), curves.epochs[0]).mean(1).round().astype(int)
        rows = dict(zip(chosen, _rows(epochs, keys, values), strict=True))

        folder = stored.folder / layout.AGG / split
        folder.mkdir(exist_ok=True)
        by_epoch = layout.to_json_lines(_rows(curves.epochs, keys, averaged))
        layout.write_atomic(folder / layout.STATS, by_epoch)
        layout.write_atomic(folder / "best.json", layout.to_json(rows["_best"]))
        if config.get("tensorboard_agg") and not stored.stock:
            write_events(folder, curves.epochs, keys, averaged)
        if config.get("tensorboard_each_run") and not stored.stock:
            for run, own, last in zip(runs, curves.values, curves.last, strict=True):
                ran = curves.epochs <= last
                target = stored.folder / str(run.seed) / split
                write_events(target, curves.epochs[ran], curves.keys, own[ran])
        for kind, row in rows.items():
            tables[split + kind] = {k: v for k, v in row.items() if k not in _NOT_IN_TABLES}
    return tables


def _peak(val: Curves, metric: str, higher_is_better: bool) -> int:
    """The best epoch of the validation curve, averaged over runs."""
    curve = val.column(metric).mean(0) * (1 if higher_is_better else -1)
    return val.epochs[np.nan_to_num(curve, nan=-np.inf).argmax()]


def _mean_and_std(values: np.ndarray, digits: int) -> np.ndarray:
    """From [runs, rows, keys] to [rows, 2 * keys], with GraphGym's population deviation."""
    return np.stack([values.mean(0), values.std(0)], -1).reshape(values.shape[1], -1).round(digits)


def _rows(epochs: np.ndarray, keys: list[str], values: np.ndarray) -> list[Row]:
    names = ["epoch", *keys]
    return [
        dict(zip(names, (epoch, *row), strict=True))
        for epoch, row in zip(epochs.tolist(), values.tolist(), strict=True)
    ]


def write_events(folder: Path, steps: np.ndarray, tags: list[str], values: np.ndarray) -> None:
    """Writes ``values`` [steps, tags] as TensorBoard scalars, with one event a step."""
    rows = (dict(zip(tags, row, strict=True)) for row in values.tolist())
    layout.write_atomic(folder / events.NAME, events.encode(zip(steps.tolist(), rows, strict=True)))
