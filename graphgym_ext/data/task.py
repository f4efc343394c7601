"""Reading a corpus as a task: what is predicted, in what form, and by which metric."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from graphgym_ext import metrics
from graphgym_ext.data.cache import digest
from graphgym_ext.data.convert import degree_features
from graphgym_ext.data.corpus import UNUSED, Corpus
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, suggest

MAX_CLASSES = 10_000


def as_task(corpus: Corpus, task: str, task_type: str, reading: Reading | None = None) -> Corpus:
    """Checks a freshly loaded corpus and brings it to the form that ``Corpus`` documents."""
    reading = reading or Reading()
    corpus = _with_features(_with_named(corpus, reading))
    links = task in ("link_pred", "edge")
    corpus = _as_links(corpus, task, reading.first_release) if links else _labelled(corpus, task)
    key = "edge_label" if corpus.task == "link_pred" else "y"
    if key in corpus.data:
        if corpus.parts is not None and corpus.parts.size(1) != len(corpus.data[key]):
            raise InputError("The dataset's own splits do not have one entry for each label.")
        y, names = corpus.data[key], corpus.class_names
        if corpus.own and not names and task_type != "regression":
            y, names = _signed_classes(y, corpus.parts, reading.missing_label)
        y, kind, names = _encode(y, task_type, names)
        if corpus.own and kind == "multiclass":
            refuse_names("The labels have", len(names), int((y >= 0).sum()))
        official = corpus.metric if corpus.metric in metrics.of_kind(kind) else ""
        default = (
            "auc" if corpus.task == "link_pred" and kind == "binary" else metrics.DEFAULT[kind]
        )
        corpus = corpus.with_values(**{key: y})
        corpus = replace(corpus, kind=kind, class_names=names, metric=official or default)
    elif task_type in ("regression", "classification_multilabel"):
        raise InputError(f"Link prediction is a two-class task, not {task_type}.")
    tensors = [value for key in sorted(corpus.slices) for value in (key, corpus.data[key])]
    labels = (corpus.slices["x"], corpus.parts, corpus.class_names, corpus.ids)
    more = (corpus.times, corpus.groups, corpus.edge_parts, any(corpus.categories.values()) or None)
    more = (*more, corpus.categories) if any(value is not None for value in more) else ()  # type: ignore[assignment]
    return replace(corpus, fingerprint=digest(*tensors, *labels, *more))


def as_unlabelled(corpus: Corpus, schema: dict[str, Any], reading: Reading) -> Corpus:
    """Brings new data to the form of the corpus that has this ``schema``, with no labels."""
    width = schema["dim_in"] if schema["degree_features"] else None
    weights = replace(reading, named=(("weight", reading.column("weight")),))
    corpus = _with_features(_with_named(corpus.with_values(y=None), weights), width)
    keys = ("task", "kind", "metric", "class_names")
    corpus = replace(corpus, parts=None, **{key: schema[key] for key in keys})
    count = corpus.num_graphs if corpus.task == "graph" else corpus.num_nodes
    classes = corpus.kind in ("binary", "multiclass")
    y = torch.full((count,), -1) if classes else torch.full((count, corpus.dim_out), torch.nan)
    corpus = corpus.with_values(y=y)
    if corpus.task == "graph":
        corpus.slices["y"] = torch.arange(count + 1)
    return corpus


def refuse_names(subject: str, classes: int, items: int) -> None:
    if classes > max(20, items // 2):
        raise InputError(
            f"{subject} {classes:,} values for {items:,} items, so they are names or numbers, not "
            "classes. Name the column to predict in dataset.label_columns, or set "
            "dataset.task_type to regression."
        )


def is_text(class_names: list[str]) -> bool:
    """Tells whether two classes are words, of which neither is the positive one by its name."""
    words = {name.lower() for name in class_names}
    return words != {"false", "true"} and not all(re.fullmatch(r"[-+\d.,]+", w) for w in words)


def with_classes_swapped(corpus: Corpus) -> Corpus:
    y, names = corpus.data.y, corpus.class_names or []
    return replace(corpus.with_values(y=(1 - y).where(y >= 0, y)), class_names=names[::-1])


def _with_named(corpus: Corpus, reading: Reading) -> Corpus:
    """Takes the attributes that the config names as weights, times and groups, as a table's are."""
    if "x" in corpus.columns:
        return corpus
    for role in ("weight", "time", "group"):
        if (name := reading.column(role)) in ("", "none", "scaffold"):
            continue
        key = name if name in corpus.data else name.lower()
        if key not in corpus.data:
            raise InputError(f"dataset.{role}_column is {name!r}. {suggest(name, corpus.slices)}")
        value, corpus = corpus.data[key].flatten(), corpus.with_values(**{key: None})
        if role == "weight":
            corpus = corpus.with_values(edge_index=corpus.data.edge_index, edge_weight=value)
        elif role == "time":
            corpus = replace(corpus, times=value.double())
        else:
            corpus = replace(corpus, groups=value.unique(return_inverse=True)[1], grouped_by=name)
    return corpus


def _signed_classes(
    y: Tensor, parts: Tensor | None, missing: str
) -> tuple[Tensor, list[str] | None]:
    """Tells negative classes from marks of a missing label, or refuses where it cannot."""
    y = y.reshape(len(y), -1).double()
    if missing not in ("auto", ""):
        with suppress(ValueError):
            y = y.masked_fill(y == float(missing), torch.nan)
    values = y[~y.isnan()].unique()
    if y.size(1) > 1:
        return (y.clamp(min=0) if values.tolist() == [-1, 1] else y), None
    negative = values[values < 0].tolist()
    if not negative or (values != values.round()).any():
        return y, None
    if missing == "auto" and len(negative) == 1 and (values == 0).any():
        split_off = parts is not None and (parts[:, y[:, 0] < 0] == UNUSED).all()
        if split_off or (negative == [-1] and values.max() > 1):
            return y.masked_fill(y < 0, torch.nan), None
        raise InputError(
            f"The label {negative[0]:.0f} may be a class or a missing label. Set "
            "dataset.missing_label to it, or to empty."
        )
    if missing == "auto" and negative == [-1] and len(values) > 2:
        return y.masked_fill(y < 0, torch.nan), None
    codes = torch.searchsorted(values, y).double().masked_fill(y.isnan(), torch.nan)
    return codes, [f"{value:.0f}" for value in values.tolist()]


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
        if key not in corpus.data or (key == "x" and corpus.degree_features):
            continue
        value = corpus.data[key]
        if len(value) != count:
            raise InputError(f"{key} has {len(value)} rows, for {count} {item}s.")
        value = value[:, None] if value.dim() == 1 else value.flatten(1)
        value = value.float() if value.is_floating_point() else value.long()
        # Gaps in the user's data are filled later, from each split's training part.
        if (
            not value.sum().isfinite()
            and (wrong := value.isinf() if corpus.own else ~value.isfinite()).any()
        ):
            row, column = wrong.nonzero()[0].tolist()
            raise InputError(f"Feature {column} of {item} {row} is {value[row, column].item()}.")
        corpus = corpus.with_values(**{key: value.contiguous()})
    return corpus


def _as_links(corpus: Corpus, task: str, first_release: bool) -> Corpus:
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
        metric=corpus.metric if corpus.metric in metrics.HITS and not first_release else "auc",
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
