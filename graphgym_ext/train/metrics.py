"""Metrics of many runs at once, with static shapes and no reads from the device.

Arguments are ``[R, T, n]``: runs, classes or tasks, then examples. ``weight`` is 1 for a labelled
example, and 0 for padding or a missing label. Results are ``[R]``.
"""

import torch
from torch import Tensor


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum((1, 2)) / _at_least_one(weight.sum((1, 2)))


def multiclass(scores: Tensor, y: Tensor, weight: Tensor, wanted: str) -> dict[str, Tensor]:
    """Returns accuracy, and macro ``f1`` or balanced accuracy if wanted. ``y`` is ``[R, 1, n]``."""
    guess = scores.max(1, keepdim=True).indices
    found = {"accuracy": weighted_mean(guess == y, weight)}
    if wanted in ("f1", "accuracy-SBM"):
        classes = torch.arange(scores.size(1), device=y.device).unsqueeze(1)
        hits, guessed, actual = _counts(guess == classes, y == classes, weight)
        if wanted == "f1":
            found[wanted] = _mean_where(_f1(hits, guessed, actual), guessed + actual > 0)
        else:
            found[wanted] = _mean_where(hits / _at_least_one(actual), actual > 0)
    return found


def binary(
    scores: Tensor, y: Tensor, weight: Tensor, threshold: float, wanted: str
) -> dict[str, Tensor]:
    """Returns GraphGym's two-class metrics, for scores that are positive above ``threshold``."""
    guess = (scores > threshold).to(weight.dtype)
    hits, guessed, actual = (count[:, 0] for count in _counts(guess, y, weight))
    total = weight.sum((1, 2))
    rejections = total - guessed - actual + hits
    found = {
        "accuracy": (hits + rejections) / total,
        "precision": hits / _at_least_one(guessed),
        "recall": hits / _at_least_one(actual),
        "f1": _f1(hits, guessed, actual),
        **ranking(scores, y, weight, with_ap=wanted == "ap"),
    }
    if wanted == "accuracy-SBM":
        found[wanted] = torch.stack([hits / actual, rejections / (total - actual)]).nanmean(0)
    elif wanted.startswith("hits@"):
        found[wanted] = _hits(scores, y, weight, int(wanted.removeprefix("hits@")))
    return found


def _hits(scores: Tensor, y: Tensor, weight: Tensor, k: int) -> Tensor:
    """OGB's share of positives that score above the k-th highest negative."""
    negatives = scores.masked_fill((1 - y) * weight == 0, -torch.inf)
    bar = torch.nn.functional.pad(negatives, (0, k), value=-torch.inf).topk(k).values[..., -1:]
    return weighted_mean(scores > bar, y * weight)


def multilabel(
    scores: Tensor, y: Tensor, weight: Tensor, threshold: float, wanted: str
) -> dict[str, Tensor]:
    guess = scores > threshold
    accuracy = weighted_mean(guess == (y > 0.5), weight)
    found = {"accuracy": accuracy, **ranking(scores, y, weight, with_ap=True)}
    if wanted == "micro-f1":
        found[wanted] = _f1(*(count.sum(1) for count in _counts(guess, y, weight)))
    return found


def regression(pred: Tensor, y: Tensor, weight: Tensor) -> dict[str, Tensor]:
    error = pred - y
    mse = weighted_mean(error * error, weight)
    return {"mae": weighted_mean(error.abs(), weight), "mse": mse, "rmse": mse.sqrt()}


def ranking(scores: Tensor, y: Tensor, weight: Tensor, with_ap: bool) -> dict[str, Tensor]:
    """Returns ROC-AUC and average precision, over the tasks that have both classes, as OGB does."""
    scores, order = scores.contiguous().sort(2)
    positive, negative = ((label * weight).gather(2, order).double() for label in (y, 1 - y))
    # Each run of tied scores spans the positions from `first` up to, but without, `last`.
    first = torch.searchsorted(scores, scores)
    last = torch.searchsorted(scores, scores, right=True)
    positives, negatives = (
        torch.nn.functional.pad(count.cumsum(2), (1, 0)) for count in (positive, negative)
    )
    all_positives, all_negatives = positives[..., -1:], negatives[..., -1:]
    pairs = (all_positives * all_negatives)[..., 0]
    negatives_below = negatives.gather(2, first)
    wins = (positive * (negatives_below + negatives.gather(2, last))).sum(2) / 2
    found = {"auc": _mean_where(wins / _at_least_one(pairs), pairs > 0)}
    if with_ap:
        hits = all_positives - positives.gather(2, first)
        precision = hits / _at_least_one(hits + all_negatives - negatives_below)
        found["ap"] = _mean_where(
            (positive * precision / _at_least_one(all_positives)).sum(2), pairs > 0
        )
    return {name: value.to(weight.dtype) for name, value in found.items()}


def _counts(guess: Tensor, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    guessed = guess * weight
    return (guessed * y).sum(2), guessed.sum(2), (y * weight).sum(2)


def _f1(hits: Tensor, guessed: Tensor, actual: Tensor) -> Tensor:
    return 2 * hits / _at_least_one(guessed + actual)


def _mean_where(values: Tensor, defined: Tensor) -> Tensor:
    return torch.where(defined, values, 0).sum(1) / defined.sum(1)


def _at_least_one(count: Tensor) -> Tensor:
    """An item's influence is a derivative, and at exactly 1 ``clamp`` may pass none on."""
    return count.where(count >= 1, 1)
