"""The trials of a search on disk: a journal of their scores, and tables of the outcome."""

import uuid
from contextlib import suppress
from pathlib import Path
from statistics import mean

import orjson

from graphgym_ext.results import layout
from graphgym_ext.results.layout import Row
from graphgym_ext.results.plan import Design
from graphgym_ext.results.record import FORMAT_VERSION
from graphgym_ext.results.search import Score

Stint = tuple[str, int]  # A trial's run, and the epoch that it is to pause at.

_HEADER = b"# A winner of graphgym-ext tune, which rewrites this file.\n"
_FIXED = "design dataset trial split_index status metric val epochs params wins error".split()  # noqa: SIM905


class Journal:
    """Every score that a folder's searches have seen. Each command appends to a file of its own."""

    def __init__(self, root: Path) -> None:
        self.folder = root / layout.TRIALS
        self.scores: dict[Stint, Score] = {}
        self._path = self.folder / f"{uuid.uuid4().hex}.jsonl"
        self.read()

    def read(self) -> None:
        for path in sorted(self.folder.glob("*.jsonl")):
            for line in path.read_bytes().splitlines():
                with suppress(orjson.JSONDecodeError):  # Cut short, so it is trained again.
                    entry = orjson.loads(line)
                    layout.check_version(entry, path)
                    stint = entry["id"], entry["until"]
                    if stint not in self.scores or self.scores[stint].status == "failed":
                        self.scores[stint] = Score(**entry["score"])

    def add(self, stint: Stint, score: Score) -> None:
        self.scores[stint] = score
        entry = {"format_version": FORMAT_VERSION, "id": stint[0], "until": stint[1]}
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.write(layout.to_json(entry | {"score": score}))

    def flush(self) -> None:
        if self._path.exists():
            layout.flush(self._path)


def trial_tables(designs: list[Design]) -> dict[str, list[Row]]:
    """Returns a table with a row for each trial, and one with a row for each of its splits."""
    aliases = [alias for design in designs for alias in design.aliases]
    aliases += [found.alias for d in designs if d.search for found in d.search.ranges]
    columns = {alias: f"grid_{alias}" if alias in _FIXED else alias for alias in aliases}
    if all(d.aliases.get("dataset") in (None, d.config["dataset"]["name"]) for d in designs):
        columns.pop("dataset", None)
    tables: dict[str, list[Row]] = {"trials": [], "trial_splits": []}
    for design in designs:
        if (search := design.search) is None:
            continue
        for trial, keys in enumerate(search.trials):
            values = design.aliases | {found.alias: keys[found.key] for found in search.ranges}
            row = {"design": design.name, "dataset": design.config["dataset"]["name"]}
            row |= {column: values.get(alias) for alias, column in columns.items()}
            row |= {"trial": trial, "metric": search.metric}
            ended = zip(search.splits, search.scores, search.winners, strict=True)
            splits = [
                {"split_index": index} | _figures([scores[trial]], winner == trial)
                for index, scores, winner in ended
                if scores
            ]
            tables["trial_splits"] += [row | split for split in splits]
            scores = [scores[trial] for scores in search.scores if scores]
            tables["trials"].append(row | _figures(scores, search.winners.count(trial)))
    return tables


def _figures(scores: list[Score], wins: int) -> Row:
    statuses, values = {score.status for score in scores}, [score.val for score in scores]
    status = next(s for s in ("complete", "paused", "diverged", "failed") if s in statuses)
    return {
        "status": "stopped" if status == "paused" else status,
        "val": None if None in values else mean(values),  # type: ignore[type-var]
        "epochs": sum(score.epochs for score in scores),
        "params": scores[0].params,
        "wins": int(wins),
        "error": next((score.error for score in scores if score.error), None),
    }


def write_winners(root: Path, configs: dict[str, Row]) -> None:
    """Writes each winner's config, and removes those of an earlier search."""
    folder = root / layout.WINNERS
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.yaml"):
        if path.stem not in configs and path.read_bytes().startswith(_HEADER):
            path.unlink()
    for name, config in configs.items():
        layout.write_atomic(folder / f"{name}.yaml", _HEADER + layout.to_yaml(config))
