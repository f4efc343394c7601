"""What a results folder is meant to hold, so that missing runs can be counted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from graphgym_ext.errors import InputError
from graphgym_ext.results.layout import AGG, SCRATCH, SUPERSEDED, check_version, to_json
from graphgym_ext.results.record import FORMAT_VERSION


@dataclass(frozen=True)
class PlannedRun:
    """One training. ``id`` stands for what it computes, whatever its folder is called."""

    id: str
    seed: int
    repeat: int


@dataclass
class Design:
    """One point of a grid: its folder's name, its value for each alias, and its resolved config."""

    name: str
    aliases: dict[str, Any]
    config: dict[str, Any]
    runs: list[PlannedRun]


@dataclass
class Plan:
    """The designs of one command. The runs of a ``single`` design lie directly in the folder.

    ``keys`` gives the config key that each alias stands for.
    """

    designs: list[Design]
    single: bool = False
    plugins: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        taken = {AGG, SUPERSEDED, SCRATCH, "", ".", ".."}
        for design in [] if self.single else self.designs:
            if design.name in taken or Path(design.name).name != design.name:
                raise InputError(f"{design.name!r} cannot be the name of a design's folder.")
            taken.add(design.name)

    def folder(self, root: Path, design: Design) -> Path:
        return root if self.single else root / design.name

    def slots(self, root: Path) -> Iterator[tuple[Path, Design, PlannedRun]]:
        """Yields each run with the folder where it belongs."""
        for design in self.designs:
            folder = self.folder(root, design)
            for run in design.runs:
                yield folder / str(run.seed), design, run

    def to_json(self) -> bytes:
        """Holds the first config whole, and of the others only the sections that differ."""
        base = self.designs[0].config
        designs = [
            {
                "name": design.name,
                "aliases": design.aliases,
                "changes": {k: v for k, v in design.config.items() if v != base.get(k)},
                "runs": design.runs,
            }
            for design in self.designs
        ]
        return to_json(
            {
                "format_version": FORMAT_VERSION,
                "single": self.single,
                "plugins": self.plugins,
                "keys": self.keys,
                "base": base,
                "designs": designs,
            }
        )

    @classmethod
    def read(cls, path: Path) -> "Plan":
        try:
            content = orjson.loads(path.read_bytes())
            check_version(content, path)
            designs = [
                Design(
                    design["name"],
                    design["aliases"],
                    content["base"] | design["changes"],
                    [PlannedRun(**run) for run in design["runs"]],
                )
                for design in content["designs"]
            ]
        except (orjson.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Delete it and run the same command again: "
                "finished runs are kept."
            ) from error
        return cls(designs, content["single"], content["plugins"], content["keys"])
