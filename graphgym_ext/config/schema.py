"""The keys that exist now, with their defaults, and the check of one key and value."""

import re
from functools import lru_cache
from typing import Any

from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import set_cfg
from yacs.config import CfgNode

from graphgym_ext.config import plugins, stock
from graphgym_ext.config.text import located
from graphgym_ext.config.tree import assign, to_plain
from graphgym_ext.config.values import coerce, guess
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.plugin.keys import KEYS, Key
from graphgym_ext.results.layout import flatten

PRESET = "preset."


class Schema:
    """Every key of GraphGym, this package and the user's plugins."""

    def __init__(self) -> None:
        node = CfgNode()
        set_cfg(node)
        self.stock_defaults = dict(flatten(node))
        # GraphGym's defaults for these two suit neither model selection nor parallel workers.
        self.tree = assign(to_plain(node), {"train.eval_period": 1, "num_threads": 1})
        self.defaults = dict(flatten(self.tree))
        self._spelt = {name.lower(): name for name in self.defaults}
        self.keys = {key.name: key for key in stock.HONOURED} | KEYS
        self.groups = {name for name, value in self.tree.items() if isinstance(value, dict)}

    def clean(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        """Returns dotted keys with checked values. ``where`` names their source in errors."""
        cleaned: dict[str, Any] = {}
        for given, value in flatten(values):
            name = self._spelt.get(given.lower()) or stock.RENAMED.get(given, given)
            name = given if given in self.defaults else name
            if name in cleaned:
                raise InputError(f"{where}: {name} is set twice.")
            try:
                walks = given == stock.WALK_LENGTHS and name != given
                cleaned |= self._clean(name, _walk_steps(value) if walks else value)
            except InputError as error:
                raise located(f"{where}: {given}", error) from None
        return cleaned

    def choices(self, name: str) -> tuple[Any, ...] | None:
        """Returns the values that a key may take, if they can be listed."""
        key = self.keys.get(name)
        if key and key.choices:
            return key.choices
        if name in stock.REGISTRIES:
            names = [choice for choice in stock.REGISTRIES[name] if choice is not None]
            return (*names, *(["default"] if name == "gnn.head" else []))
        return None

    def _clean(self, name: str, value: Any) -> dict[str, Any]:
        if name.startswith(PRESET):
            return {name: coerce(value, "")}
        declared = name in self.defaults and not name.startswith("share.")
        # A plugin's components can honour its keys, but its training script is not the one in use.
        if name in stock.FOREIGN and (
            not declared or name in ("train.mode", "run_multiple_splits")
        ):
            harmless, reason = stock.FOREIGN[name]
            if guess(str(value).lower()) not in harmless:
                raise InputError(f"cannot be {value}: {reason}")
            return {}
        if declared:
            return {name: self._checked(name, value)}
        if name.startswith(stock.DROPPED) or (name in self.groups and not value):
            return {}
        if name in self.groups:
            raise InputError("is a group of keys, not a value")
        raise InputError(f"is not a config key. {self._nearest(name)}")

    def _checked(self, name: str, value: Any) -> Any:
        default = self.defaults[name]
        if name == "devices":  # Lightning's own syntax; --workers does its job here.
            return default
        if value == "" and default and not isinstance(default, list):
            raise InputError("has no value")
        value = coerce(value, default)
        if name in stock.REFUSED and value != default and not (name in KEYS or plugins.reads(name)):
            raise InputError(f"must stay {default}: {stock.REFUSED[name]}")
        if name == "accelerator":
            return _accelerator(value)
        if name in self.keys:
            _check_range(self.keys[name], value)
        choices = self.choices(name)
        if choices is None:
            return value
        # A plugin's own network may give a meaning to a name that is in no registry.
        if name == "gnn.layer_type" and (
            value in stock.OTHER_NAMES[name] or (value not in choices and plugins.mentions(value))
        ):
            return value
        if isinstance(value, list):
            return [choose(item, choices) for item in value]
        return choose(value, choices)

    def _nearest(self, name: str) -> str:
        leaf = name.rpartition(".")[2]
        moved = [key for key in self.defaults if key.rpartition(".")[2] == leaf]
        if moved:
            return f"Did you mean {' or '.join(moved)}?"
        hint = suggest(name, self.defaults)
        return hint if hint.endswith("?") else "`graphgym-ext list keys` shows them all"


def choose(value: Any, choices: tuple[Any, ...]) -> Any:
    """Returns the choice that ``value`` spells, in any letter case."""
    if value in choices:
        return value
    same = [choice for choice in choices if str(choice).lower() == str(value).lower()]
    if len(same) != 1:
        hint = suggest(value, choices) if choices else "Nothing is registered; see --plugin"
        raise InputError(f"cannot be '{value}'. {hint}")
    return same[0]


def _check_range(key: Key, value: Any) -> None:
    for number in value if isinstance(value, list) else [value]:
        if not isinstance(number, (int, float)):
            continue
        if key.low is not None and number < key.low:
            raise InputError(f"must be at least {key.low}, not {number}")
        if key.high is not None and number > key.high:
            raise InputError(f"must be at most {key.high}, not {number}")


def _walk_steps(value: Any) -> int:
    """Reads the Python expression that GraphGPS evaluates."""
    match = re.fullmatch(r"range\(1,(\d{1,6})\)", str(value).replace(" ", ""))
    if value and not match:
        raise InputError("must read range(1,N), for walks of 1 to N - 1 steps")
    return int(match[1]) - 1 if match else 0


def _accelerator(value: str) -> str:
    device = value.lower().replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"cannot be '{value}'. Valid choices: auto, cpu, cuda, cuda:N")
    return device


def current() -> Schema:
    """Returns the schema, which grows whenever a plugin declares keys."""
    return _schema((*KEYS, *register.config_dict))


@lru_cache(maxsize=1)
def _schema(_declared: tuple[str, ...]) -> Schema:
    return Schema()
