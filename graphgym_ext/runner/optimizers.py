"""Each run's optimizer, learning rates and weight decays."""

import functools
import json
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import from_config

from graphgym_ext.config.tree import Config
from graphgym_ext.data.corpus import Corpus


def build_optimizer(optim: dict[str, Any], groups: list[dict[str, Any]]) -> tuple[Optimizer, Any]:
    """Returns the registered optimizer and scheduler that a config's ``optim`` group names."""
    uniform = len(groups) == 1 and groups[0]["weight_decay"] == optim["weight_decay"]
    params = groups[0]["params"] if uniform else groups
    optimizer = from_config(register.optimizer_dict[optim["optimizer"]])(params, cfg=optim)
    if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW):
        for group in optimizer.param_groups:
            group["fused"] = not group["foreach"]
    return optimizer, _scheduler(optim, optimizer)


def learning_rates(optim: dict[str, Any]) -> list[float]:
    """Returns each epoch's rate, for a schedule that depends on the epoch alone."""
    return _learning_rates(json.dumps(optim | {"weight_decay": 0}))


@functools.lru_cache(256)
def _learning_rates(text: str) -> list[float]:
    optim = json.loads(text)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=optim["base_lr"])
    scheduler, rates = _scheduler(optim, optimizer), []
    optimizer.step()
    for _ in range(optim["max_epoch"]):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return rates


def _scheduler(optim: dict[str, Any], optimizer: Optimizer) -> Any:
    return from_config(register.scheduler_dict[optim["scheduler"]])(optimizer, cfg=optim)


def weight_decays(config: Config, model: Module, corpus: Corpus) -> dict[str, float]:
    """Returns each parameter's decay: its module's ``weight_decay`` if any, else the config's."""
    params = dict(model.named_parameters())
    decays = {id(param): config["optim"]["weight_decay"] for param in params.values()}
    for module in model.modules():
        if isinstance(decay := getattr(module, "weight_decay", None), float):
            decays |= dict.fromkeys(map(id, module.parameters()), decay)
    if config["optim"]["first_weight_decay"] >= 0:
        # The first layer may have several matrices. Width tells them, unless later ones share it.
        matrices = [param for param in params.values() if param.dim() == 2]
        width = corpus.dim_in
        first = [param for param in matrices if width in param.shape]
        if not first or width in (config["gnn"]["dim_inner"], corpus.dim_out):
            first = matrices[:1]
        decays |= dict.fromkeys(map(id, first), config["optim"]["first_weight_decay"])
    return {name: decays[id(param)] for name, param in params.items()}
