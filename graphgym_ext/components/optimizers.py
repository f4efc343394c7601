"""Optimizers, schedules and activations under GraphGPS's names."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch_geometric.graphgym import register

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
    Key(
        "train.batch_order",
        "auto",
        "`aligned` puts an epoch's random batches in an order of sizes that all runs share, so "
        "that stacks need little padding. `auto` does so on a GPU.",
        ("auto", "aligned", "shuffled"),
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
    Key("optim.schedule_patience", 10, "Evaluations that a plateau schedule waits.", low=0),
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


def plateau(optimizer: Optimizer, lr_decay: float, schedule_patience: int) -> Any:
    return reduce_on_plateau(optimizer, lr_decay, schedule_patience, 0)


claim(register.optimizer_dict, "adamW", adamw)
claim(register.optimizer_dict, "adagrad", adagrad)
claim(register.scheduler_dict, "linear_with_warmup", _with_warmup(lambda done: 1 - done))
claim(
    register.scheduler_dict,
    "cosine_with_warmup",
    _with_warmup(lambda done: (1 + math.cos(math.pi * done)) / 2),
)
claim(register.scheduler_dict, "polynomial_with_warmup", _with_warmup(lambda done: 1 - done))
claim(register.scheduler_dict, "plateau", plateau)
claim(register.scheduler_dict, "reduce_on_plateau", reduce_on_plateau)
claim(register.act_dict, "gelu", torch.nn.GELU)
claim(register.act_dict, "swish", torch.nn.SiLU)
