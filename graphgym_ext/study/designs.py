"""From a base config and a grid to named, resolved designs."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import Overrides, Template
from graphgym_ext.config.tree import Config
from graphgym_ext.config.values import guess
from graphgym_ext.errors import InputError
from graphgym_ext.results import Design
from graphgym_ext.results.layout import CONFIG
from graphgym_ext.results.plan import naming_needs
from graphgym_ext.results.search import KINDS
from graphgym_ext.study import space
from graphgym_ext.study.rows import Block, Row

_MAX_NAME_BYTES = 240  # File systems allow 255, and generated configs gain ".yaml_done".
_ONE_FOR_ALL = ("out_dir", "name_tag", "accelerator")

Source = Path | Config


@dataclass(frozen=True)
class Sampling:
    """Which points of a grid become designs: all of them unless a field is set."""

    count: int | None = None
    aliases: list[str] | None = None
    per_alias: int = 10


@dataclass
class Grid:
    """The designs of one command, and the name of their results folder."""

    name: str
    designs: list[Design]
    template: Template
    own: dict[str, dict[str, Any]]  # For each design, the values that it adds to the template.
    single: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # By alias.
    baseline: Config | None = None  # Its parameter count is every design's budget.

    @property
    def folder(self) -> Path:
        config = self.designs[0].config
        tag = f"-{_label(config['name_tag'])}" if config["name_tag"] else ""
        return Path(config["out_dir"]).expanduser() / f"{self.name}{tag}"


def single(source: Source, overrides: Overrides, verb: str = "grid") -> Grid:
    """Returns the grid of one design."""
    with naming_needs(source if isinstance(source, Path) and source.name == CONFIG else None):
        template = Template(read_yaml(source), _where(source))
        own = template.clean(overrides)
        config = _resolve(template, own, _where(source))
    name = _stem(source) + ("" if verb == "grid" else f"_{verb}")
    return Grid(name, [Design(name, {}, config, [])], template, {name: own}, single=True)


def expand(
    source: Source,
    rows: list[Block],
    overrides: Overrides,
    sampling: Sampling,
    file: Path | None,
    verb: str = "grid",
) -> Grid:
    """Returns the designs of a grid. An override of a swept key pins it to that one value."""
    template = Template(read_yaml(source), _where(source))
    pinned = template.clean(overrides)
    grid_file = file or "rows"
    blocks = [[_axis(row, template, pinned) for row in block] for block in rows]
    if sampling.aliases:
        points = space.controlled_points(blocks, sampling.aliases, sampling.per_alias)
    elif sampling.count:
        points = space.random_points(blocks, sampling.count)
    else:
        points = space.every_point(blocks)

    base = _stem(source)
    designs: dict[frozenset[str], Design] = {}
    owns = {}
    for point in list(points):
        parts = [f"{choice.alias}={_label(choice.value)}" for choice in point]
        name = _shorten("-".join([base, *parts]))
        own = {key: value for choice in point for key, value in choice.sets.items()}
        owns[name] = own | pinned
        config = _resolve(template, owns[name], f"{grid_file}, design {name}")
        design = Design(name, {choice.alias: choice.value for choice in point}, config, [])
        if designs.setdefault(frozenset(parts), design).config != config:
            raise InputError(
                f"{grid_file}: two different designs would both be called {name}. "
                "Give each key an alias of its own."
            )
    for key in _ONE_FOR_ALL:
        if len({design.config[key] for design in designs.values()}) > 1:
            raise InputError(f"{grid_file}: {key} cannot be swept, since one command has one.")
    keys = {row.alias: row.key for block in rows for row in block}
    stem = file.stem if file else "-".join(keys)
    return Grid(
        _shorten(f"{base}_{verb}_{stem}"), list(designs.values()), template, owns, keys=keys
    )


def _axis(row: Row, template: Template, pinned: dict[str, Any]) -> space.Axis:
    choices: dict[str, space.Choice] = {}
    for text in row.values:
        if isinstance(text, str) and text.startswith(tuple(f"{kind}(" for kind in KINDS)):
            raise InputError(f"{row.where}: a grid lists values. `tune --space` takes {text}.")
        sets = {
            key: pinned.get(key, value)
            for key, value in template.clean({row.key: text}, row.where).items()
        }
        # A key of another GraphGym that asks for nothing new sets nothing.
        value = next(iter(sets.values())) if sets else guess(text)
        choices.setdefault(repr(value), space.Choice(row.alias, value, sets))
        if isinstance(text, dict):
            raise InputError(f"{row.where}: {row.key} takes plain values.")
    return list(choices.values())


def _resolve(template: Template, own: dict[str, Any], where: str) -> Config:
    try:
        return template.resolve(own, needs_dataset=True)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _where(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "config"


def _stem(source: Source) -> str:
    name = source.name if isinstance(source, Path) else "study"
    return re.sub(r"(?<=.)\.ya?ml(_done)?$", "", name, flags=re.IGNORECASE)


def _label(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"[^\w.,+-]", lambda unsafe: quote(unsafe[0], safe=""), text)


def _shorten(name: str) -> str:
    raw = name.encode()
    if len(raw) <= _MAX_NAME_BYTES:
        return name
    head = raw[: _MAX_NAME_BYTES - 13].decode(errors="ignore")
    return f"{head}~{hashlib.sha256(raw).hexdigest()[:12]}"
