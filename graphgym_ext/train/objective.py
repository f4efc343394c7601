"""The loss and the metrics of a task."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from graphgym_ext.train import metrics

_REGRESSION_LOSSES = {"mse": F.mse_loss, "l1": F.l1_loss, "smoothl1": F.smooth_l1_loss}
LOSSES = ("cross_entropy", *_REGRESSION_LOSSES)


class Predictions(NamedTuple):
    """``pred`` is ``[R, n, T]``, ``y`` is ``[R, n, ...]``, and ``real`` is 0 for padding."""

    pred: Tensor
    y: Tensor
    real: Tensor


@dataclass(frozen=True)
class Objective:
    """A task's loss and metrics. Missing labels, which are -1 or NaN, count in neither.

    ``custom_loss`` and ``custom_metrics`` follow GraphGym's contracts, and serve one run eagerly.
    ``targets`` is the ``[2, T]`` shift and scale of a regression: predictions and metrics are in
    the user's units, and the loss in deviations. ``class_weights`` is ``[T, classes]``.
    """

    kind: str
    loss_name: str = "cross_entropy"
    reduction: str = "mean"
    threshold: float = 0.5
    selection: str = "accuracy"
    custom_loss: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None
    custom_metrics: dict[str, Callable[[Tensor, Tensor], float]] = field(default_factory=dict)
    targets: Tensor | None = None
    class_weights: Tensor | None = None

    def to(self, device: torch.device | str) -> "Objective":
        moved = {name: t.to(device) for name, t in vars(self).items() if isinstance(t, Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]

    def in_units(self, outputs: Tensor) -> Tensor:
        """Turns a model's outputs into predictions."""
        return outputs if self.targets is None else outputs * self.targets[1] + self.targets[0]

    def loss(self, predictions: Predictions) -> Tensor:
        """Returns each run's training loss."""
        if self.custom_loss is not None:
            return self.custom_loss(*self._labelled(predictions))[0].reshape(1)
        pred, y, weight = self._align(predictions)
        losses, weight = self._losses(pred, y), self._by_class(y, weight)
        if self.reduction == "sum":
            return (losses * weight).sum((1, 2))
        return metrics.weighted_mean(losses, weight)

    def measure(self, predictions: Predictions, with_metrics: bool = True) -> dict[str, Tensor]:
        """Returns each run's mean loss and metrics."""
        pred, y, weight = self._align(predictions)
        if self.custom_loss is not None:
            found = {"loss": self.loss(predictions)}
        else:
            found = {
                "loss": metrics.weighted_mean(self._losses(pred, y), self._by_class(y, weight))
            }
        if not with_metrics:
            return found
        # Logits are ranked and thresholded, since the sigmoid rounds large ones to a tie.
        cut = float(logit(self.threshold))
        if self.kind == "multiclass":
            found |= metrics.multiclass(pred, y, weight, self.selection)
        elif self.kind == "binary":
            found |= metrics.binary(pred, y, weight, cut, self.selection)
        elif self.kind == "multilabel":
            found |= metrics.multilabel(pred, y, weight, cut, self.selection)
        else:
            found |= metrics.regression(pred, y, weight)
        for name, metric in self.custom_metrics.items():
            found[name] = weight.new_tensor([float(metric(*self._scored(predictions)))])
        return found

    def _align(self, predictions: Predictions) -> tuple[Tensor, Tensor, Tensor]:
        """Puts examples last, where reductions over a few classes vectorise, and weighs them."""
        pred, y, real = predictions
        pred = pred.transpose(1, 2).contiguous()
        y = y.reshape(*real.shape, -1).transpose(1, 2)
        if y.is_floating_point():
            known, y = y == y, y.nan_to_num(0.0)
        else:
            known, y = y >= 0, y.clamp_min(0)
        y = y.long() if self.kind == "multiclass" else y.to(pred.dtype)
        return pred, y, real.unsqueeze(1) * known

    def _losses(self, pred: Tensor, y: Tensor) -> Tensor:
        if self.kind == "multiclass":
            return -pred.log_softmax(1).gather(1, y)
        if self.loss_name == "cross_entropy":
            return F.binary_cross_entropy_with_logits(pred, y, reduction="none")
        if self.targets is not None:
            pred, y = (pred - y) / self.targets[1].unsqueeze(1), torch.zeros_like(y)
        return _REGRESSION_LOSSES[self.loss_name](pred, y, reduction="none")

    def _by_class(self, y: Tensor, weight: Tensor) -> Tensor:
        if self.class_weights is None:
            return weight
        return weight * self.class_weights.expand(len(y), -1, -1).gather(2, y.long())

    @staticmethod
    def _labelled(predictions: Predictions) -> tuple[Tensor, Tensor]:
        pred, y, real = (tensor[0] for tensor in predictions)
        known = y == y if y.is_floating_point() else y >= 0
        keep = (real > 0) & known.reshape(len(y), -1).any(1)
        return pred[keep], y[keep]

    def _scored(self, predictions: Predictions) -> tuple[Tensor, Tensor]:
        """Returns labels and scores as GraphGym hands them to a metric."""
        pred, y = self._labelled(predictions)
        if self.custom_loss is not None:
            score = self.custom_loss(pred, y)[1]
        elif self.kind == "multiclass":
            score = pred.log_softmax(1)
        else:
            score = (pred if self.kind == "regression" else pred.sigmoid()).squeeze(1)
        return y.cpu(), score.cpu()
