"""Each run's optimizer, learning rates and weight decays."""

import functools
import json
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import from_config

from graphgym_ext.config.tree import Config, live
from graphgym_ext.data.cache import seeded
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.runner.models import build_model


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
        if type(decay := getattr(module, "weight_decay", None)) in (int, float):
            decays |= dict.fromkeys(map(id, module.parameters()), float(decay))  # type: ignore[arg-type]
    if (first := config["optim"]["first_weight_decay"]) >= 0:
        decays |= {id(params[name]): first for name in _first_layer(config, params, corpus)}
    return {name: decays[id(param)] for name, param in params.items()}


def _first_layer(config: Config, params: dict[str, Parameter], corpus: Corpus) -> list[str]:
    """Names the matrices that read the features: those that grow if the model is built for more."""
    matrices = [name for name, param in params.items() if param.dim() == 2]
    with live(config), seeded(0):
        wider = dict(build_model(corpus, 0, corpus.dim_in + 1).named_parameters())
    first = [
        name
        for name in matrices
        if corpus.dim_in in params[name].shape
        and name in wider
        and (is_lazy(wider[name]) or wider[name].shape != params[name].shape)
    ]
    # Where a layer appears or goes with the width, as a projection does, no shape tells.
    return first or matrices[:1]
