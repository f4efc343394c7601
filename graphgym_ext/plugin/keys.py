"""Declaring config keys, and the rules that hold between them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from yacs.config import CfgNode


@dataclass(frozen=True)
class Key:
    """A config key. Its type is its default's; ``low`` and ``high`` are inclusive.

    A key that GraphGym or another plugin already has keeps that default, unless ``override``.
    Runs that differ only in a ``dropout`` key, the rate of an ``nn.Dropout``, can be stacked.
    ``search`` is what ``tune`` tries: a tuple of values, or a range such as ``"uniform(0,1)"``.
    """

    name: str
    default: Any
    help: str
    choices: tuple[Any, ...] | None = None
    low: float | None = None
    high: float | None = None
    override: bool = False
    dropout: bool = False
    search: str | tuple[Any, ...] | None = None


Rule = Callable[[CfgNode], None]
Ranges = Callable[[dict[str, Any]], dict[str, Any]]

KEYS: dict[str, Key] = {}
BUILT_IN: dict[str, Key] = {}  # Those of KEYS that this package declared.
RULES: list[Rule] = []
RANGES: list[Ranges] = []
STOCK_RULES: list[Rule] = []  # Run when GraphGym's own script loads its data.


def declare(*keys: Key) -> None:
    """Adds keys to the live ``cfg``, and to every later ``set_cfg``."""
    for key in keys:
        KEYS[key.name] = key
        _add(cfg, key)


def rule(function: Rule) -> Rule:
    """Registers a function that adjusts a design's ``cfg`` or raises ``InputError``."""
    RULES.append(function)
    return function


def ranges(function: Ranges) -> Ranges:
    """Registers a function from a design's config to any keys' ``search`` in that design."""
    RANGES.append(function)
    return function


def _add(node: CfgNode, key: Key, reset: bool = False) -> None:
    *groups, leaf = key.name.split(".")
    for group in groups:
        node = node.setdefault(group, CfgNode())
    if leaf not in node or key.override or reset:
        node[leaf] = copy.deepcopy(key.default)
        if key.name.partition(".")[0] not in GRAPHGYM_GROUPS:
            _OWNED.add(key.name)


def _set_defaults(node: CfgNode) -> None:
    # set_cfg rebuilds only GraphGym's own groups, so ours would keep the last run's values.
    for key in KEYS.values():
        _add(node, key, reset=key.name in _OWNED)


GRAPHGYM_GROUPS = ("dataset", "train", "val", "model", "gnn", "optim", "bn", "mem", "share")
_OWNED: set[str] = set()
register.register_config("graphgym_ext", _set_defaults)
