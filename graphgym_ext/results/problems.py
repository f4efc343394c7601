"""Which runs may be compared: those that solve the same problem and are scored alike."""

from collections import defaultdict
from typing import Any

from graphgym_ext.data.sizes import NODES
from graphgym_ext.results.layout import Row
from graphgym_ext.results.read import StoredDesign
from graphgym_ext.results.record import RunRecord

_PROBLEM_KEYS = ("name", "task", "task_type", "split_mode", "split")
# These change what is predicted or who is tested. Runs of format 1 lack them.
_LATER_KEYS: Row = {
    "label_columns": [],
    "positive_class": "",
    "time_column": "",
    "group_column": "",
    "redraw_split": False,
}


def problem_names(designs: list[StoredDesign]) -> list[str]:
    """Names each design's problem: its dataset, plus the settings that tell it from others."""
    problems = [_problem(stored) for stored in designs]
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for stored, problem in zip(designs, problems, strict=True):
        for key, value in problem.items():
            seen[stored.records[0].dataset, key].add(str(value).lower())
    names = []
    for stored, problem in zip(designs, problems, strict=True):
        dataset = stored.records[0].dataset
        settings = [f"{k}={v}" for k, v in problem.items() if len(seen[dataset, k]) > 1]
        names.append(f"{dataset} ({', '.join(settings)})" if settings else dataset)
    return names


def _problem(stored: StoredDesign) -> Row:
    config = stored.design.config
    dataset = config.get("dataset", {})
    problem = {
        key: dataset.get(key, _LATER_KEYS.get(key)) for key in (*_PROBLEM_KEYS, *_LATER_KEYS)
    }
    problem["metric"] = config.get("metric_best")
    if str(dataset.get("name")).lower() == "csbm":
        problem |= config.get("csbm", {})
    return problem


def choice_aliases(designs: list[StoredDesign]) -> list[str]:
    """The aliases that stand for design choices, and not for seeds, folds or the kind of sample."""
    aliases = dict.fromkeys(alias for stored in designs for alias in stored.design.aliases)
    repeats = (
        [stored.design.config.get("seed") for stored in designs],
        [stored.design.config.get("dataset", {}).get("split_index") for stored in designs],
    )

    def is_repeat(alias: str) -> bool:
        values: list[Any] = [stored.values.get(alias) for stored in designs]
        if alias == "sample":
            return all(str(value) in aliases for value in values)
        return values in repeats

    return [alias for alias in aliases if not is_repeat(alias)]


def labelled_items(record: RunRecord) -> int | None:
    """How many items a split could have tested. Format 1 did not record that."""
    if record.items or not record.split_sizes:
        return record.items
    used, dataset = sum(record.split_sizes), record.config.get("dataset", {})
    if dataset.get("split_mode") in ("per-class", "ledf"):
        known = NODES | {"CSBM": record.config.get("csbm", {}).get("nodes", 0)}
        return max(used, known.get(record.dataset, 0))
    if record.split_scheme == "resampled" and dataset.get("split"):
        return max(used, round(used / sum(dataset["split"])))
    return used
