"""What a results folder is meant to hold, so that missing runs can be counted."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from graphgym_ext.errors import InputError
from graphgym_ext.results.layout import CODE, NO_DESIGNS, PLAN, check_version, to_json
from graphgym_ext.results.record import FORMAT_VERSION
from graphgym_ext.results.search import Search

UNDECIDED = "undecided"  # Starts the id of a run whose search another shard has yet to end.


class DamagedPlanError(InputError):
    """A ``plan.json`` cannot be read. The next command writes it anew."""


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
    search: Search | None = None


@dataclass
class Plan:
    """The designs of one command. The runs of a ``single`` design lie directly in the folder.

    ``keys`` gives the config key that each alias stands for. ``code`` holds the user's source
    files, which are stored beside the plan, and ``modules`` names the plugins among them.
    ``given`` names the components and datasets that were Python objects. ``understood`` holds
    the lines that describe each dataset.
    """

    designs: list[Design]
    single: bool = False
    plugins: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)
    command: str = ""
    modules: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    code: dict[str, bytes] = field(default_factory=dict)
    understood: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        taken = {*NO_DESIGNS, "", ".", ".."}
        for design in [] if self.single else self.designs:
            if design.name in taken or Path(design.name).name != design.name:
                raise InputError(f"{design.name!r} cannot be the name of a design's folder.")
            taken.add(design.name)

    def folder(self, root: Path, design: Design) -> Path:
        return root if self.single else root / design.name

    def plugin_options(self, root: Path) -> list[str]:
        """The options that load the plugins: their stored copies, if the folder has them."""
        names = [str(root / CODE / module) for module in self.modules] or self.plugins
        return [word for name in names for word in ("--plugin", name)]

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
                "without": [key for key in base if key not in design.config],
                "runs": design.runs,
            }
            | ({"search": design.search} if design.search else {})
            for design in self.designs
        ]
        return to_json(
            {
                "format_version": FORMAT_VERSION,
                "single": self.single,
                "plugins": self.plugins,
                "keys": self.keys,
                "command": self.command,
                "modules": self.modules,
                "given": self.given,
                "code": sorted(self.code),
                "understood": self.understood,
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
                    {k: v for k, v in content["base"].items() if k not in design.get("without", ())}
                    | design["changes"],
                    [PlannedRun(**run) for run in design["runs"]],
                    Search.from_json(design["search"]) if "search" in design else None,
                )
                for design in content["designs"]
            ]
        except (orjson.JSONDecodeError, KeyError, TypeError) as error:
            raise DamagedPlanError(
                f"{path} is damaged. Run the same command again: finished runs are kept."
            ) from error
        names = ("single", "plugins", "keys", "command", "modules", "given", "understood")
        code = dict.fromkeys(content.get("code", ()), b"")  # The files themselves are not read.
        return cls(designs, **{name: content[name] for name in names if name in content}, code=code)


@contextmanager
def naming_needs(path: Path | None) -> Iterator[None]:
    """Adds to the refusal of a stored config or run what else it was trained with."""
    try:
        yield
    except InputError as error:
        roots = [root for root in (path.parents[:2] if path else ()) if (root / PLAN).exists()]
        plan = Plan.read(roots[0] / PLAN) if roots else Plan([])
        if plan.given:
            hint = f"It comes from a study in Python, which was given {', '.join(plan.given)}."
        elif plan.plugins:
            hint = f"It was trained with {shlex.join(plan.plugin_options(roots[0]))}"
        else:
            raise
        raise InputError(f"{error}\n{hint}") from None
