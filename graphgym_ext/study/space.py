"""A design space: all of its points, or a seeded sample of them."""

import heapq
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from graphgym_ext.errors import InputError, suggest
from graphgym_ext.report.methods import TUNING_KEYS

MAX_DESIGNS = 100_000
SAMPLE = "sample"
_SEED = 123


@dataclass(frozen=True)
class Choice:
    """One value of one alias, and the config keys that it sets."""

    alias: str
    value: Any
    sets: dict[str, Any]


Axis = list[Choice]
Point = tuple[Choice, ...]
Space = list[list[Axis]]  # A union of Cartesian products.


def size(space: Space) -> int:
    """Returns the number of points, counting twice one that lies in two blocks."""
    return sum(math.prod(map(len, block)) for block in space)


def every_point(space: Space) -> Iterator[Point]:
    """Yields the whole space, with each block's last row changing fastest."""
    _check_limit(size(space))
    for index in range(size(space)):
        yield _point(space, index)[1]


def random_points(space: Space, count: int) -> Iterator[Point]:
    """Yields ``count`` distinct points, or all if there are fewer. A larger count adds to them.

    The cells, each a method on a dataset, take turns. So none starves beside a larger one.
    """
    _check_limit(min(count, size(space)))
    turns = heapq.merge(*(_in_turn(*block) for block in enumerate(space)), key=itemgetter(0))
    found: set[frozenset[tuple[str, str]]] = set()
    for _, point in turns:
        if _setting(point) not in found:
            found.add(_setting(point))
            yield point
        if len(found) == count:
            return


def _in_turn(number: int, block: list[Axis]) -> Iterator[tuple[float, Point]]:
    """Yields a block's points, each with how many its cell has had by then."""
    rng = random.Random(f"{_SEED} {number}")
    named = sorted(filter(_names_cells, block), key=lambda axis: "dataset.name" not in axis[0].sets)
    named = [rng.sample(axis, len(axis)) for axis in named]
    rest = [[axis for axis in block if not _names_cells(axis)]]
    cells, draws = size([named]), {}
    for turn in range(size([block])):
        cell = turn % cells
        if cell not in draws:
            draws[cell] = _draw(rest, size(rest), f"{_SEED} {number} {cell}")
        choices = {c.alias: c for c in (*_diagonal(named, cell), *next(draws[cell])[1])}
        yield (turn + 0.5) / cells, tuple(choices[axis[0].alias] for axis in block)


def _names_cells(axis: Axis) -> bool:
    key = next(iter(axis[0].sets), "")
    numeric = all(type(choice.value) in (int, float) for choice in axis)
    return key.startswith("csbm.") or not (numeric or key.startswith(TUNING_KEYS))


def _diagonal(axes: list[Axis], index: int) -> Point:
    """Numbers a product so that any first few points use each axis's values about equally."""
    if not axes:
        return ()
    *first, last = axes
    before = size([first])
    at = (index + index // math.lcm(before, len(last))) % len(last)
    return (*_diagonal(first, index % before), last[at])


def _setting(point: Point) -> frozenset[tuple[str, str]]:
    return frozenset((choice.alias, repr(choice.value)) for choice in point)


def controlled_points(space: Space, aliases: list[str], count: int) -> Iterator[Point]:
    """Yields GraphGym's controlled random search.

    For each alias, ``count`` settings of the other rows are crossed with all of its values.
    """
    total = 0
    for alias in aliases:
        places = [_place(block, alias) for block in space]
        rest = [block[:at] + block[at + 1 :] for block, at in zip(space, places, strict=True)]
        _check_limit(min(count, size(rest)))
        for block, point in _draw(rest, count, f"{_SEED} {alias}"):
            at = places[block]
            total += len(space[block][at])
            _check_limit(total)
            for choice in space[block][at]:
                yield (Choice(SAMPLE, alias, {}), *point[:at], choice, *point[at:])


def _place(block: list[Axis], alias: str) -> int:
    aliases = [axis[0].alias for axis in block]
    if SAMPLE in aliases:
        raise InputError(f"With --sample_alias, no row can have the alias '{SAMPLE}'.")
    if alias not in aliases:
        raise InputError(
            f"--sample_alias names '{alias}', which every block of the grid must have. "
            + suggest(alias, aliases)
        )
    return aliases.index(alias)


def _draw(space: Space, count: int, seed: str) -> Iterator[tuple[int, Point]]:
    rng, total = random.Random(seed), size(space)
    tried: set[int] = set()
    found: set[frozenset[tuple[str, str]]] = set()
    while len(found) < count and len(tried) < total:
        index = rng.randrange(total)
        if index in tried:
            continue
        tried.add(index)
        block, point = _point(space, index)
        if (setting := _setting(point)) not in found:
            found.add(setting)
            yield block, point


def _point(space: Space, index: int) -> tuple[int, Point]:
    block = 0
    while index >= (count := math.prod(map(len, space[block]))):
        index -= count
        block += 1
    choices = []
    for axis in reversed(space[block]):
        index, at = divmod(index, len(axis))
        choices.append(axis[at])
    return block, tuple(reversed(choices))


def _check_limit(count: int) -> None:
    if count > MAX_DESIGNS:
        raise InputError(
            f"This grid has more than the limit of {MAX_DESIGNS:,} designs. "
            "Draw some of them with --sample or --sample_alias."
        )
