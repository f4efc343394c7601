"""Reading stock GraphGym's runs, which leave no record of their own."""

import ast
import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from graphgym_ext import metrics
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.results.layout import CONFIG, SPLITS, STATS, Row
from graphgym_ext.results.record import RunRecord

FINAL_WEIGHTS = "stock, tested on the final weights"


def parse_name(name: str) -> tuple[str, dict[str, Any]]:
    """Reads ``<base>-<alias>=<value>-...``. The base and the values may hold hyphens."""
    base, *parts = re.split(r"-([^-=]+)=", name)
    return base, dict(zip(parts[::2], map(_literal, parts[1::2]), strict=True))


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | list) else text


def read_config(folder: Path) -> Row:
    path = folder / CONFIG
    if not path.exists():
        return {}
    try:
        return yaml.load(path.read_bytes(), yaml.CSafeLoader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def read_stats(path: Path) -> list[Row]:
    """Keeps the last row of each epoch: an earlier one is Lightning's sanity pass or a restart."""
    if not path.exists():
        return []
    # What follows the last line end is still being written. Stock writes NaN, which orjson refuses.
    lines = path.read_bytes().split(b"\n")[:-1]
    try:
        rows = {row["epoch"]: row for row in json.loads(b"[%s]" % b",".join(lines))}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not one JSON object with an epoch on each line.") from error
    return [rows[epoch] for epoch in sorted(rows)]


def read_run(folder: Path, config: Row, metric: str, repeat: int) -> RunRecord:
    """Makes the record that the run would have had. Its number stands in for its seed."""
    train, val, test = (read_stats(folder / split / STATS) for split in SPLITS)
    dataset = config.get("dataset", {})
    record = RunRecord(
        str(folder), int(folder.name), repeat, str(dataset.get("name", "unknown")), "ok", config
    )
    record.epochs = train[-1]["epoch"] + 1 if train else 0
    if not val or record.epochs < config.get("optim", {}).get("max_epoch", 1):
        record.status = "missing"
        return record

    name = record.metric = _choose_metric(val[0], metric, config, folder)
    record.higher_is_better = name not in metrics.ERRORS and config.get("metric_agg") != "argmin"
    scored = [row for row in val if math.isfinite(row[name])]
    if not scored or not math.isfinite(train[-1]["loss"]):
        record.status = "diverged"
        return record

    best = (max if record.higher_is_better else min)(scored, key=lambda row: row[name])
    record.best_epoch, record.val, record.params = best["epoch"], best[name], best.get("params")
    record.path = "stock"
    tests = {row["epoch"]: row[name] for row in test}
    if best["epoch"] in tests:
        record.test = tests[best["epoch"]]
    elif test:
        record.test, record.path = test[-1][name], FINAL_WEIGHTS

    # PyG's GraphGym, which has no train.mode, ignores the split settings.
    record.split_scheme = "fixed"
    if "mode" in config.get("train", {}) and dataset.get("split_mode", "random") == "random":
        record.split_scheme = "resampled"
        record.split_sizes = [round(1000 * share) for share in [*dataset["split"], 0][:3]]
    return record


def _choose_metric(row: Row, metric: str, config: Row, folder: Path) -> str:
    if metric == "auto":
        metric = config.get("metric_best", "auto")
    if metric == "auto":
        known = ("auc", "accuracy", "mae", *config.get("custom_metrics", ()))
        return next((name for name in known if name in row), "loss")
    if metric not in row:
        raise InputError(f"{folder} did not log the metric {metric!r}. {suggest(metric, row)}")
    return metric
