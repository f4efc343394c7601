"""Every built-in metric's name and nature. ``train.metrics`` computes them."""

from typing import NamedTuple


class Metric(NamedTuple):
    """The kinds of task that always log it, and those that do if it picks the best epoch.

    A metric is a fraction, of which more is better, unless it is an ``error``.
    """

    logged: tuple[str, ...] = ()
    on_request: tuple[str, ...] = ()
    error: bool = False


HITS = ("hits@20", "hits@50", "hits@100")
METRICS = {
    "loss": Metric(("multiclass", "binary", "multilabel", "regression"), error=True),
    "accuracy": Metric(("multiclass", "binary", "multilabel")),
    "precision": Metric(("binary",)),
    "recall": Metric(("binary",)),
    "f1": Metric(("binary",), ("multiclass",)),
    "micro-f1": Metric((), ("multilabel",)),
    "auc": Metric(("binary", "multilabel")),
    "ap": Metric(("multilabel",), ("binary",)),
    "accuracy-SBM": Metric((), ("multiclass", "binary")),
    **dict.fromkeys(HITS, Metric((), ("binary",))),
    **dict.fromkeys(("mae", "mse", "rmse"), Metric(("regression",), error=True)),
}
ERRORS = [name for name, metric in METRICS.items() if metric.error]
DEFAULT = {"multiclass": "accuracy", "binary": "accuracy", "multilabel": "ap", "regression": "mae"}
FROM_OGB = {"acc": "accuracy", "rocauc": "auc", "ap": "ap", "rmse": "rmse"} | {
    name: name for name in HITS
}


def of_kind(kind: str) -> list[str]:
    return [name for name, metric in METRICS.items() if kind in metric.logged + metric.on_request]
