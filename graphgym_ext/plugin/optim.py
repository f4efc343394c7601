"""Optimizers, schedules and activations under GraphGPS's names, and each run's use of them."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer, lr_scheduler
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg, from_config

from graphgym_ext.plugin.keys import Key, declare
from graphgym_ext.plugin.registry import claim

declare(
    Key(
        "train.patience",
        0,
        "Stop after this many epochs with no better validation; 0 is off.",
        low=0,
    ),
    Key(
        "train.path",
        "auto",
        "How steps run; `auto` chooses by device and model.",
        ("auto", "plain", "captured", "stacked"),
    ),
    Key("train.ckpt_best", True, "GraphGPS's switch. The best weights are kept either way."),
    Key(
        "optim.first_weight_decay",
        -1.0,
        "Decay of the weights that read the features; -1 is off.",
        low=-1,
    ),
    Key("optim.clip_grad_norm", False, "Clip the gradient's norm."),
    Key("optim.clip_grad_norm_value", 1.0, "The norm to clip at.", low=0),
    Key("optim.batch_accumulation", 1, "Mini-batches whose gradients add up to one update.", low=1),
    Key("optim.num_warmup_epochs", 50, "Epochs of warm-up in the `_with_warmup` schedules.", low=0),
    Key("optim.reduce_factor", 0.1, "Factor of `reduce_on_plateau`.", low=0, high=0.999),
    Key("optim.schedule_patience", 10, "Evaluations that `reduce_on_plateau` waits.", low=0),
    Key("optim.min_lr", 0.0, "Lowest rate of `reduce_on_plateau`.", low=0),
)


def adamw(params: Any, base_lr: float, weight_decay: float) -> Optimizer:
    return torch.optim.AdamW(params, lr=base_lr, weight_decay=weight_decay)


def adagrad(params: Any, base_lr: float, weight_decay: float) -> Optimizer:
    return torch.optim.Adagrad(params, lr=base_lr, weight_decay=weight_decay)


def _with_warmup(decay: Callable[[float], float]) -> Callable[..., lr_scheduler.LambdaLR]:
    def schedule(optimizer: Optimizer, num_warmup_epochs: int, max_epoch: int) -> Any:
        def factor(epoch: int) -> float:
            if epoch < num_warmup_epochs:
                return max(1e-6, epoch / num_warmup_epochs)
            return decay((epoch - num_warmup_epochs) / max(1, max_epoch - num_warmup_epochs))

        return lr_scheduler.LambdaLR(optimizer, factor)

    return schedule


def reduce_on_plateau(
    optimizer: Optimizer, reduce_factor: float, schedule_patience: int, min_lr: float
) -> lr_scheduler.ReduceLROnPlateau:
    return lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=reduce_factor, patience=schedule_patience, min_lr=min_lr
    )


claim(register.optimizer_dict, "adamW", adamw)
claim(register.optimizer_dict, "adagrad", adagrad)
claim(register.scheduler_dict, "linear_with_warmup", _with_warmup(lambda done: 1 - done))
claim(
    register.scheduler_dict,
    "cosine_with_warmup",
    _with_warmup(lambda done: (1 + math.cos(math.pi * done)) / 2),
)
claim(register.scheduler_dict, "reduce_on_plateau", reduce_on_plateau)
claim(register.act_dict, "gelu", torch.nn.GELU)
claim(register.act_dict, "swish", torch.nn.SiLU)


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


def weight_decays(model: Module) -> dict[str, float]:
    """Returns each parameter's decay: its module's ``weight_decay`` if any, else the config's."""
    params = dict(model.named_parameters())
    decays = {id(param): cfg.optim.weight_decay for param in params.values()}
    for module in model.modules():
        if isinstance(decay := getattr(module, "weight_decay", None), float):
            decays |= dict.fromkeys(map(id, module.parameters()), decay)
    if cfg.optim.first_weight_decay >= 0:
        # The first layer may have several matrices. Width tells them, unless later ones share it.
        matrices = [param for param in params.values() if param.dim() == 2]
        width = cfg.share.dim_in
        first = [param for param in matrices if width in param.shape]
        if not first or width in (cfg.gnn.dim_inner, cfg.share.dim_out):
            first = matrices[:1]
        decays |= dict.fromkeys(map(id, first), cfg.optim.first_weight_decay)
    return {name: decays[id(param)] for name, param in params.items()}
