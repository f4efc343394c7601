"""The ranges that a cell may search: a space's rows, or what its keys declare."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from graphgym_ext.config import schema
from graphgym_ext.config.template import Template
from graphgym_ext.config.tree import Config
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.plugin.keys import RANGES
from graphgym_ext.results.search import CHOICE, KINDS, Range
from graphgym_ext.study.rows import CALL, Block, Row

# The other keys of the data change what is validated, so their scores would not compare.
_OF_INPUTS = re.compile(
    r"dataset\.((node|edge)_encoder.*|(normalize|scale)_features|remove_feature|to_undirected)"
)


def from_rows(blocks: Iterable[Block], template: Template) -> list[Range]:
    found: dict[str, Range] = {}
    for row in (row for block in blocks for row in block):
        new = _read(row, template)
        if any(new.key == old.key or new.alias == old.alias for old in found.values()):
            raise InputError(
                f"{row.where}: {new.key}, or its alias {new.alias}, is searched twice."
            )
        found[new.key] = new
    return list(found.values())


def declared(config: Config, template: Template) -> list[Range]:
    """Returns every key's own range for this design, whether or not the design reads it."""
    found = {name: key.search for name, key in schema.current().keys.items()}
    for function in RANGES:
        found |= function(config)
    rows = (
        Row(key, key, [values] if isinstance(values, str) else list(values), f"The search of {key}")
        for key, values in found.items()
        if values
    )
    return [_read(row, template) for row in rows]


def with_short_aliases(cells: list[list[Range]], taken: Iterable[str]) -> list[list[Range]]:
    """Names declared ranges by their keys' last words, where those are not ambiguous."""
    leaves = {found.key: found.key.rpartition(".")[2] for cell in cells for found in cell}
    uses = Counter([*leaves.values(), *taken])
    aliases = {key: leaf if uses[leaf] == 1 else key for key, leaf in leaves.items()}
    return [[replace(found, alias=aliases[found.key]) for found in cell] for cell in cells]


def _read(row: Row, template: Template) -> Range:
    kind, texts = CHOICE, row.values
    if any(isinstance(text, str) and CALL.fullmatch(text) for text in texts):
        kind, texts = _call(row)
    sets = [template.clean({row.key: text}, row.where) for text in texts]
    if any(len(values) != 1 for values in sets):
        raise InputError(f"{row.where}: {row.key} does nothing here, so it cannot be searched.")
    key, values = next(iter(sets[0])), [value for one in sets for value in one.values()]
    if "." not in key or (key.startswith(("dataset.", "csbm.")) and not _OF_INPUTS.fullmatch(key)):
        raise InputError(
            f"{row.where}: {key} cannot be searched, since it is no choice of the model or its "
            "training. Make it a row of the grid."
        )
    found = Range(key, row.alias, kind, values)
    if kind == CHOICE:
        values = [value for place, value in enumerate(values) if value not in values[:place]]
        values = sorted(values) if found.is_numeric else values
    else:
        values = _ends(row, found)
    limits = schema.current().keys.get(key)
    bounds = (limits.low, limits.high) if limits else (None, None)
    return replace(
        found, values=values, extensible=(values[0] != bounds[0], values[-1] != bounds[1])
    )


def _call(row: Row) -> tuple[str, list[Any]]:
    match = CALL.fullmatch(str(row.values[0]))
    if not match or len(row.values) > 1:
        raise InputError(f"{row.where}: {row.key} takes one range or a list of values, not both.")
    kind, ends = re.sub("[_-]", "", match["kind"].lower()), match["ends"].split(",")
    if kind not in KINDS:
        raise InputError(f"{row.where}: {match['kind']} is no range. {suggest(kind, KINDS)}")
    if len(ends) != 2:
        raise InputError(f"{row.where}: {kind} takes two ends, as in {kind}(0.001,0.1).")
    return kind, ends


def _ends(row: Row, found: Range) -> list[Any]:
    (low, high), where = found.values, f"{row.where}: {found.key}"
    if not found.is_numeric:
        raise InputError(f"{where} is no number. List its values in brackets.")
    if found.kind != "int" and isinstance(schema.current().defaults[found.key], int):
        raise InputError(f"{where} is a whole number. Write int({low},{high}), or list its values.")
    if found.kind == "int" and (low != int(low) or high != int(high)):
        raise InputError(f"{where}: int takes whole numbers. Did you mean uniform?")
    if low >= high:
        raise InputError(f"{where}: the low end of a range must be below its high end.")
    if found.kind == "loguniform" and low <= 0:
        raise InputError(f"{where}: loguniform must start above 0.")
    return [int(end) if found.kind == "int" else float(end) for end in found.values]
