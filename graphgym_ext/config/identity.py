"""A run's identity: a hash of everything that decides its scores, and of nothing else.

An id must outlive releases. So a key counts only where it differs from the default that it came
with, and a release that changes what a design computes says so in ``REVISIONS``.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest.mock import patch

import orjson
import torch
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import set_cfg
from yacs.config import CfgNode

from graphgym_ext.config import dataset, plugins, schema
from graphgym_ext.config.code import Reach, is_users, patches
from graphgym_ext.config.stock import NEUTRAL
from graphgym_ext.config.tree import Config, assign
from graphgym_ext.plugin import registry
from graphgym_ext.plugin.keys import BUILT_IN, GRAPHGYM_GROUPS
from graphgym_ext.results.layout import flatten
from graphgym_ext.results.record import RunRecord

# Each change of numerics since format 1, with the test of whether it touches a design.
REVISIONS: dict[str, Callable[[Config], bool]] = {
    "conventions 2": dataset.conventions_matter,
    "first layer": lambda config: config["optim"]["first_weight_decay"] >= 0,
    "GatedGCN": lambda config: (
        "gatedgcnconv" in (config["gnn"]["layer_type"], config["dcc"]["conv"])
    ),
    "sparse diffpool": lambda config: config["model"]["graph_pooling"] == "diffpool",
}

_FIRST_NEUTRAL = [key for key in NEUTRAL if not key.startswith("wandb.")]
# What these do shows in the config or in the data's fingerprint, or they are never called.
_NOT_IN_MODELS = ("loader_dict", "config_dict", "dataset_dict", "train_dict")


@cache
def first_defaults() -> dict[str, Any]:
    """Returns each built-in key with the default that it came with, whatever plugins have set."""
    node = CfgNode()
    with patch.dict(register.config_dict, clear=True):
        set_cfg(node)
    stock = dict(flatten(node))
    return stock | {key.name: key.default for key in BUILT_IN.values() if key.name not in stock}


@dataclass
class UsedCode:
    """The user's code that one design runs. ``digest`` is empty if there is none."""

    digest: str = ""
    words: set[str] = field(default_factory=set)
    sources: dict[str, bytes] = field(default_factory=dict)
    dynamic: bool = False


class UsersCode:
    """All that the user has registered or patched, as it is now."""

    def __init__(self) -> None:
        entries = registry.users_entries()
        self.entries = {key: entries[key] for key in entries if key[0] not in _NOT_IN_MODELS}
        # Any design may run these without naming them.
        self.ambient = [
            entry for key, entry in self.entries.items() if registry.replaces_built_in(*key)
        ]
        self.ambient += [wrap for wrap in registry.WRAPPERS if is_users(wrap.__module__)]
        self.ambient += [step for step in registry.TRANSFORMS if is_users(step.__module__)]
        self.ambient += patches()
        precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
        self.ambient += [precision] if precision != (torch.float32, "highest") else []
        self._used: dict[frozenset[tuple[str, str]], UsedCode] = {}

    def used_by(self, config: Config, own_loss: bool = False) -> UsedCode:
        """Returns what a design names, what that names in turn, and what runs under any design."""
        words = {"loss_dict"} if own_loss else set()
        if self.entries:
            for _, value in flatten(config):
                words.update(map(str, value) if isinstance(value, list) else [str(value)])
        named = self._named(words)
        if named not in self._used:
            self._used[named] = self._follow(named)
        return self._used[named]

    def _named(self, words: set[str]) -> frozenset[tuple[str, str]]:
        """Code that opens a registry may take any entry from it."""
        return frozenset(key for key in self.entries if not words.isdisjoint(key))

    def _follow(self, named: frozenset[tuple[str, str]]) -> UsedCode:
        if not (named or self.ambient):
            return UsedCode()
        reach = Reach([*self.ambient, *(self.entries[key] for key in sorted(named))])
        if more := self._named(reach.words) - named:
            return self._follow(named | more)
        return UsedCode(reach.digest, reach.words, reach.sources, reach.dynamic)


def without_users_keys(config: Config) -> Config:
    """Returns what is left of a config for someone who lacks the plugins."""
    return assign({}, {key: value for key, value in flatten(config) if key in first_defaults()})


def run_ids(
    config: Config, fingerprint: str, repeat: int, code: UsedCode | None = None
) -> list[str]:
    """Returns the ids of a design's first ``repeat`` runs, on data with this fingerprint.

    The config holds the base seed, and with the repeat it decides the split.
    """
    revisions = [name for name, touches in REVISIONS.items() if touches(config)]
    code = code or UsedCode()
    revisions += ["whole-number decay"] * ("weight_decay" in code.words)
    revisions += ["seeded F.dropout"] * ("dropout" in code.words)
    return _ids(_computation(config, fingerprint, code, revisions), range(repeat))


def present_ids(record: RunRecord, users: UsersCode) -> Iterator[str]:
    """Yields the ids under which today's designs may take over a run of format 1.

    That format hashed every key, and the whole of each plugin with the modules beside it.
    """
    config, fingerprint, repeat = record.config, record.data_fingerprint or "", [record.repeat]
    keys = {key: value for key, value in flatten(config) if key not in _FIRST_NEUTRAL}
    digests = [plugin.digest for plugin in plugins.loaded()]
    same_plugins = [record.id] == _ids([keys, fingerprint, digests], repeat)
    hashed = {file for plugin in plugins.loaded() for file in plugin.sources}
    ran_own_code = re.search("capture_safe|registered loss", record.path_reason or "")
    for own_loss in (False, True):
        code = users.used_by(config, own_loss)
        if code.digest:
            unchanged = same_plugins and code.sources.keys() <= hashed and not code.dynamic
        else:
            unchanged = same_plugins or not ran_own_code
        if unchanged:
            yield from _ids(_computation(config, fingerprint, code, []), repeat)


def _computation(config: Config, data: str, code: UsedCode, revisions: list[str]) -> Any:
    first, now = first_defaults(), schema.current().defaults
    keys = {}
    for key, value in flatten(config):
        if key in first:
            counts = value != first[key] and key not in NEUTRAL
        else:  # Only the user's code can read the user's key. A new one at its default is idle.
            group, *rest = key.split(".")
            own_words = {*rest, *([] if group in GRAPHGYM_GROUPS else [group])}
            counts = bool(code.digest) and (value != now.get(key) or bool(own_words & code.words))
        if counts:
            keys[key] = value
    return {"keys": keys, "data": data, "code": code.digest, "revisions": revisions}


def _ids(computation: Any, repeats: range | list[int]) -> list[str]:
    design = hashlib.sha256(orjson.dumps(computation, option=orjson.OPT_SORT_KEYS)).digest()
    return [hashlib.sha256(design + b"%d" % r).hexdigest()[:20] for r in repeats]
