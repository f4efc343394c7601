"""Which keys a design reads. No list could know that of a user's model, so each key is tried."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch
from torch_geometric.graphgym import register

from graphgym_ext.config.template import Template
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data.cache import digest
from graphgym_ext.errors import InputError
from graphgym_ext.results.layout import flatten
from graphgym_ext.results.search import CHOICE, Range
from graphgym_ext.runner import optimizers
from graphgym_ext.runner.cohorts import device_data, ready_model
from graphgym_ext.runner.loader import data_key, load_data
from graphgym_ext.runner.models import foreign_parts, is_known
from graphgym_ext.train.forward import copied, forward

_CPU = torch.device("cpu")
_REFUSALS = (ValueError, AssertionError)


def _scheduled(word: str) -> Callable[[Config], bool]:
    return lambda config: word in config["optim"]["scheduler"]


# What the loop reads shows in no forward pass. It reads all such keys but under these conditions.
_OF_THE_LOOP = (
    *("optim.", "train.", "preset.", "model.budget", "model.loss_fun", "model.size_average"),
    *("model.thresh", "model.class_weights"),
)
_ONLY_IF: dict[str, Callable[[Config], bool]] = {
    "optim.momentum": lambda config: config["optim"]["optimizer"] == "sgd",
    "optim.clip_grad_norm_value": lambda config: config["optim"]["clip_grad_norm"],
    "optim.num_warmup_epochs": _scheduled("warmup"),
    "optim.steps": _scheduled("step"),
    "optim.lr_decay": lambda config: config["optim"]["scheduler"] in ("step", "plateau"),
    **dict.fromkeys(
        ("optim.reduce_factor", "optim.schedule_patience", "optim.min_lr"), _scheduled("plateau")
    ),
    **dict.fromkeys(
        ("train.batch_size", "optim.batch_accumulation"),
        lambda config: config["dataset"]["task"] == "graph",
    ),
}


def ranges_read(config: Config, ranges: list[Range], words: Collection[str]) -> list[Range]:
    """Returns the ranges that can change a design, without any values that it refuses.

    ``words`` are the names in the user's code that it runs, which may read a key in a later epoch.
    """
    base = _Probe(config, words)
    read = {found.key for found in ranges if base.reads(found)}
    # A key may matter only under another value of a searched one, as a width does at two layers.
    moved = {r.key: r.values[-1] for r in ranges if r.key in read and r.is_numeric}
    moved = {key: value for key, value in moved.items() if base.keeps_data({key: value})}
    contexts: list[tuple[dict[str, Any], set[str] | None]] = [
        (moved, {key.partition(".")[0] for key in read})
    ]
    for found in ranges:
        if found.key in read and not found.is_numeric:
            groups = {found.key.partition(".")[0]} if type(found.values[0]) is bool else None
            contexts += [({found.key: value}, groups) for value in found.values]
    probes: dict[str, _Probe] = {}
    for values, groups in contexts:
        idle = [r for r in ranges if r.key not in read]
        idle = [r for r in idle if groups is None or r.key.partition(".")[0] in groups]
        if idle and (changed := base.under(values)) is not None:
            probe = _Probe(changed, words)
            probes |= {found.key: probe for found in idle if probe.reads(found)}
            read |= probes.keys()
    return [probes.get(r.key, base).accepted(r) for r in ranges if r.key in read]


class _Probe:
    def __init__(self, config: Config, words: Collection[str]) -> None:
        self.config, self.words, self.template = config, words, Template(config)
        self.values, self.data = dict(flatten(config)), data_key(config)
        self._own: str | None = None

    def under(self, values: dict[str, Any]) -> Config | None:
        try:
            return self.template.resolve(values)
        except InputError:
            return None

    def keeps_data(self, values: dict[str, Any]) -> bool:
        changed = self.under(values)
        return changed is not None and data_key(changed) == self.data

    def reads(self, found: Range) -> bool:
        key = found.key
        if all(word in self.words for word in key.split(".")):
            return True
        if key.startswith(_OF_THE_LOOP):
            return key not in _ONLY_IF or _ONLY_IF[key](self.config) or self._others_optimize()
        others = [value for value in found.values if value != self.values[key]]
        for value in others:
            if (changed := self.under({key: value})) is None:
                continue
            if data_key(changed) != self.data:
                return True
            self._own = self._own or _behaviour(self.config)
            if (theirs := _behaviour(changed)) and (theirs != self._own or found.is_numeric):
                return theirs != self._own
        return False

    def accepted(self, found: Range) -> Range:
        errors = {repr(value): self._refusal(found.key, value) for value in found.values}
        values = [value for value in found.values if not errors[repr(value)]]
        if not values or (found.kind != CHOICE and len(values) < 2):
            raise InputError(
                f"{found.key} cannot be {found}: {next(filter(None, errors.values()))}"
            )
        return replace(found, values=values)

    def _refusal(self, key: str, value: Any) -> str | None:
        if key.startswith("preset."):
            return None
        try:
            config = self.template.resolve({key: value})
            if not key.startswith(_OF_THE_LOOP) and data_key(config) == self.data:
                with live(config):
                    ready_model(config, *load_data(config), 0, _CPU)
        except _REFUSALS as error:
            return str(error) or repr(error)
        return None

    def _others_optimize(self) -> bool:
        optim = self.config["optim"]
        parts = (
            register.optimizer_dict[optim["optimizer"]],
            register.scheduler_dict[optim["scheduler"]],
        )
        return not all(map(is_known, parts))


@torch.no_grad()
def _behaviour(config: Config) -> str | None:
    """Returns a hash of one training pass and of all weights, or ``None`` if it is refused."""
    corpus, split = load_data(config)
    try:
        with live(config):
            model = ready_model(config, corpus, split, 0, _CPU)
            decays = optimizers.weight_decays(config, model, corpus)
            batch: dict[str, Any] = device_data(corpus, _CPU).sample(split, 16) | {"cache": {}}
            out = forward(model.train(), copied(batch) if foreign_parts(model) else batch, [])
    except _REFUSALS:
        return None
    return digest(out.pred, *out.logs.values(), *model.state_dict().values(), decays)
