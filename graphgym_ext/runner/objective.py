"""A config's loss and metrics."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.graphgym import register
from torch_geometric.graphgym.loss import compute_loss

from graphgym_ext import metrics
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.fitting import Fit
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.train.objective import LOSSES, Objective

_TASK_TYPES = {
    "multiclass": "classification_multi",
    "binary": "classification_binary",
    "multilabel": "classification_multilabel",
    "regression": "regression",
}


def objective(config: Config, corpus: Corpus) -> Objective:
    """Returns the objective, or raises ``InputError`` if the config's does not fit the task."""
    kind, name = corpus.kind, config["model"]["loss_fun"]
    custom_loss = compute_loss if _has_registered_loss(config, corpus) else None
    if custom_loss is None:
        if kind == "regression" and name == "cross_entropy":
            name = "mse"
        elif kind != "regression" and name == "mse":
            name = "cross_entropy"
        valid = LOSSES[1:] if kind == "regression" else LOSSES[:1]
        if name not in valid:
            raise InputError(f"model.loss_fun: {name} is no {kind} loss. {suggest(name, valid)}")
    metric = corpus.metric if config["metric_best"] == "auto" else config["metric_best"]
    valid = (*metrics.of_kind(kind), *config["custom_metrics"])
    if metric not in valid:
        raise InputError(f"metric_best: {metric} is no {kind} metric. {suggest(metric, valid)}")
    custom_metrics = {
        name: partial(_call_metric, register.metric_dict[name], _TASK_TYPES[kind])
        for name in config["custom_metrics"]
    }
    reduction, threshold = config["model"]["size_average"], config["model"]["thresh"]
    fit, weights = corpus.fit or Fit(), None
    if config["model"]["class_weights"] != "none" and (kind == "regression" or custom_loss):
        raise InputError("model.class_weights needs classes, and the built-in cross_entropy.")
    if (counts := fit.class_counts) is not None:
        weights = counts.sum(1, True) / (counts > 0).sum(1, True).clamp(min=1) / counts.clamp(min=1)
    own = (custom_loss, dict(custom_metrics))
    return Objective(kind, name, reduction, threshold, metric, *own, fit.targets, weights)  # type: ignore[arg-type]


def higher_is_better(config: Config, metric: str) -> bool:
    if metric in config["custom_metrics"]:
        return config["metric_agg"] == "argmax"
    return metric not in metrics.ERRORS


def check_split(corpus: Corpus, split: Split, metric: str) -> None:
    """Refuses a split on which the metric that picks the best epoch has no value."""
    if metric not in ("auc", "ap"):
        return
    labels = split.attrs.get("edge_label", corpus.data.y)
    for part, rows in (("validation", split.val), ("test", split.test)):
        y = labels[rows]
        if len(y) and not ((y == 0).any(0) & (y == 1).any(0)).any():
            raise InputError(
                f"{corpus.name}: the {part} part of split {split.index} has only one class, so "
                f"its {metric} is undefined. Use another split, or another metric_best."
            )


def _call_metric(metric: Any, task_type: str, y: Tensor, score: Tensor) -> float:
    return metric([y], [score], task_type)


def _has_registered_loss(config: Config, corpus: Corpus) -> bool:
    """Asks the registered losses, which themselves decide whether they apply."""
    if not register.loss_dict:
        return False
    pred = torch.zeros(2, corpus.dim_out).squeeze(1)
    y = torch.tensor([0, 1]) if corpus.kind in ("multiclass", "binary") else torch.zeros_like(pred)
    with live(config):
        return any(loss(pred, y) is not None for loss in register.loss_dict.values())
