"""What a finished run says about its single items, and what a constant would have scored."""

from dataclasses import replace

import torch
from torch import Tensor

from graphgym_ext.train.objective import Objective, Predictions

_GROUPS = 100


def influence(objective: Objective, predictions: Predictions) -> Tensor:
    """Returns ``[R, n]``: how far each item moves its run's score. A row sums to zero.

    This is the infinitesimal jackknife: the derivative of the metric by the item's weight. For a
    mean it is the item's deviation over n, and for the AUC it is DeLong's component.
    """
    with torch.enable_grad():
        weight = predictions.real.double().clone().requires_grad_()
        pred, y = predictions.pred.double(), predictions.y
        built_in = replace(objective, custom_loss=None, custom_metrics={})
        score = built_in.measure(Predictions(pred, y, weight))[objective.selection]
        return torch.autograd.grad(score.sum(), weight)[0].nan_to_num(0, 0, 0)


def jackknife(objective: Objective, predictions: Predictions) -> tuple[Tensor, Tensor]:
    """Returns groups of one run's items and their influence, for a metric that is the user's."""
    count = min(_GROUPS, predictions.real.size(1))
    group = torch.arange(predictions.real.size(1)) % count
    scores = torch.cat(
        [
            objective.measure(predictions._replace(real=(group != g)[None].float()))[
                objective.selection
            ]
            for g in range(count)
        ]
    ).double()
    return torch.arange(count), (scores.nanmean() - scores).nan_to_num(0) * (count - 1) / count


def is_users(objective: Objective) -> bool:
    """Tells whether the metric that picks the epoch is computed by the user's code."""
    own_loss = objective.selection == "loss" and objective.custom_loss is not None
    return own_loss or objective.selection in objective.custom_metrics


def constant_score(
    objective: Objective, seen: Tensor, held_out: Tensor, outputs: int, higher_is_better: bool
) -> float:
    """Returns the score on ``held_out`` labels of the constant that does best on ``seen``."""
    if objective.kind == "multiclass":
        candidates = [(seen.flatten().bincount(minlength=outputs) + 1e-3).log()]
    else:
        y = seen.reshape(len(seen), -1).float()
        candidates = [y.nanmean(0).nan_to_num(0), y.nanmedian(0).values.nan_to_num(0)]
        if objective.kind != "regression":  # To say yes always is best for recall and often for F1.
            candidates = [candidates[0].logit(1e-6), torch.full((outputs,), 20.0)]

    def score(constant: Tensor, y: Tensor) -> float:
        pred = constant.expand(1, len(y), -1)
        found = objective.measure(Predictions(pred, y[None], torch.ones(1, len(y))))
        return float(found[objective.selection])

    best = (max if higher_is_better else min)(candidates, key=lambda c: score(c, seen))
    return score(best, held_out)
