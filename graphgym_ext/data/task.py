"""Reading a corpus as a task: what is predicted, in what form, and by which metric."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from graphgym_ext import metrics
from graphgym_ext.data.cache import digest
from graphgym_ext.data.convert import degree_features
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError

MAX_CLASSES = 10_000


def as_task(corpus: Corpus, task: str, task_type: str) -> Corpus:
    """Checks a freshly loaded corpus and brings it to the form that ``Corpus`` documents."""
    corpus = _with_features(corpus)
    corpus = _as_links(corpus, task) if task in ("link_pred", "edge") else _labelled(corpus, task)
    key = "edge_label" if corpus.task == "link_pred" else "y"
    if key in corpus.data:
        if corpus.parts is not None and corpus.parts.size(1) != len(corpus.data[key]):
            raise InputError("The dataset's own splits do not have one entry for each label.")
        y, kind, names = _encode(corpus.data[key], task_type, corpus.class_names)
        official = (
            corpus.metric if (corpus.metric in metrics.ERRORS) == (kind == "regression") else ""
        )
        default = (
            "auc" if corpus.task == "link_pred" and kind == "binary" else metrics.DEFAULT[kind]
        )
        corpus = corpus.with_values(**{key: y})
        corpus = replace(corpus, kind=kind, class_names=names, metric=official or default)
    elif task_type in ("regression", "classification_multilabel"):
        raise InputError(f"Link prediction is a two-class task, not {task_type}.")
    tensors = [value for key in sorted(corpus.slices) for value in (key, corpus.data[key])]
    labels = (corpus.slices["x"], corpus.parts, corpus.class_names, corpus.ids)
    return replace(corpus, fingerprint=digest(*tensors, *labels))


def as_unlabelled(corpus: Corpus, schema: dict[str, Any]) -> Corpus:
    """Brings new data to the form of the corpus that has this ``schema``, with no labels."""
    width = schema["dim_in"] if schema["degree_features"] else None
    corpus = _with_features(corpus.with_values(y=None), width)
    keys = ("task", "kind", "metric", "class_names")
    corpus = replace(corpus, parts=None, **{key: schema[key] for key in keys})
    count = corpus.num_graphs if corpus.task == "graph" else corpus.num_nodes
    classes = corpus.kind in ("binary", "multiclass")
    y = torch.full((count,), -1) if classes else torch.full((count, corpus.dim_out), torch.nan)
    corpus = corpus.with_values(y=y)
    if corpus.task == "graph":
        corpus.slices["y"] = torch.arange(count + 1)
    return corpus


def _with_features(corpus: Corpus, width: int | None = None) -> Corpus:
    """Makes features finite matrices, or one-hot degrees if there are none or a ``width``."""
    data = corpus.data
    if data.edge_attr is not None and data.edge_attr.shape[1:] == (0,):
        corpus = corpus.with_values(edge_attr=None)
    if data.edge_weight is not None and len(data.edge_weight) != data.edge_index.size(1):
        raise InputError("edge_weight does not have one value for each edge.")
    if width or data.x is None or data.x.numel() == 0:
        x = degree_features(data.edge_index, corpus.num_nodes, width)
        corpus = replace(corpus.with_values(x=x), degree_features=True)
    for key, item, count in (
        ("x", "node", corpus.num_nodes),
        ("edge_attr", "edge", data.edge_index.size(1)),
    ):
        if key not in corpus.data:
            continue
        value = corpus.data[key]
        if len(value) != count:
            raise InputError(f"{key} has {len(value)} rows, for {count} {item}s.")
        value = value[:, None] if value.dim() == 1 else value.flatten(1)
        value = value.float() if value.is_floating_point() else value.long()
        if not value.sum().isfinite() and not value.isfinite().all():
            row, column = (~value.isfinite()).nonzero()[0].tolist()
            raise InputError(f"Feature {column} of {item} {row} is {value[row, column].item()}.")
        corpus = corpus.with_values(**{key: value.contiguous()})
    return corpus


def _as_links(corpus: Corpus, task: str) -> Corpus:
    given = "edge_label" in corpus.data and "edge_label_index" in corpus.data
    if task == "edge" and not given:
        raise InputError(
            "dataset.task is edge, but no edge has a label. To predict whether an edge exists, "
            "set dataset.task to link_pred."
        )
    return replace(
        corpus.with_values(y=None),
        task="link_pred",
        kind="binary",
        metric="auc",
        parts=corpus.parts if given else None,
        class_names=None if given else ["0", "1"],
    )


def _labelled(corpus: Corpus, task: str) -> Corpus:
    y = corpus.data.y
    if y is None:
        raise InputError(f"The dataset has no labels, which dataset.task: {task} needs.")
    counts = corpus.slices["y"].diff()
    by_node = len(y) == corpus.num_nodes and torch.equal(corpus.slices["y"], corpus.slices["x"])
    if task == "node" and not by_node:
        hint = " Set dataset.task to graph." if corpus.num_graphs > 1 else ""
        raise InputError(f"The dataset has {len(y)} labels for {corpus.num_nodes} nodes.{hint}")
    if task == "graph":
        if corpus.num_graphs == 1 or len(counts) != corpus.num_graphs or counts.diff().any():
            raise InputError("The dataset has no label for each graph. Set dataset.task to node.")
        corpus = corpus.with_values(y=y.reshape(corpus.num_graphs, -1))
        corpus.slices["y"] = torch.arange(corpus.num_graphs + 1)
    return replace(corpus, task=task)


def _encode(y: Tensor, task_type: str, names: list[str] | None) -> tuple[Tensor, str, list[str]]:
    y = y.reshape(len(y), -1).double()
    columns = names or [str(column) for column in range(y.size(1))]
    known = y[~y.isnan()]
    if known.isinf().any():
        raise InputError(f"The label of item {int(y.isinf().nonzero()[0, 0])} is infinite.")
    if task_type == "regression":
        return y.float(), "regression", columns
    if (known != known.round()).any():
        raise InputError("The labels are not whole numbers. Set dataset.task_type to regression.")
    if y.size(1) > 1:
        if (known.abs() > 1).any():
            raise InputError("With several labels an item, each must be 0, 1 or missing.")
        y = y.masked_fill(y < 0, torch.nan)
        one_hot = bool(((y.sum(1) == 1) | y.isnan().all(1)).all())
        if task_type == "classification_multilabel" or not one_hot:
            return y.float(), "multilabel", columns
        y, names = y @ torch.arange(y.size(1)).double()[:, None], columns
    elif set(known.unique().tolist()) == {-1, 1}:
        y, names = (y + 1) / 2, ["-1", "1"]
    y = y[:, 0].nan_to_num(-1).long().clamp(min=-1)
    classes, codes = y[y >= 0].unique(return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"Classification needs 2 to {MAX_CLASSES:,} classes; the labels have {len(classes):,}."
        )
    if names and classes[-1] >= len(names):
        raise InputError(f"There are {len(names)} class names, but a label {int(classes[-1])}.")
    names = [names[label] if names else str(label) for label in classes.tolist()]
    return y.masked_scatter(y >= 0, codes), "binary" if len(classes) == 2 else "multiclass", names
