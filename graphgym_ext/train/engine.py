"""Putting a cohort together on a device, and trying a model out."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.ops import private
from graphgym_ext.train.capture import Captures
from graphgym_ext.train.forward import copied, forward
from graphgym_ext.train.full_batch import FullBatchFeed, InductiveFeed, WholeGraph
from graphgym_ext.train.graph_store import GraphStore
from graphgym_ext.train.learner import PlainLearner
from graphgym_ext.train.loop import Cohort, Feed, seed_generators
from graphgym_ext.train.mini_batch import MiniBatchFeed
from graphgym_ext.train.objective import Objective
from graphgym_ext.train.padding import mask_batch_norms
from graphgym_ext.train.spec import PathName, Run, Settings
from graphgym_ext.train.stack import StackedLearner

DeviceData = WholeGraph | GraphStore


def to_device(corpus: Corpus, device: torch.device) -> DeviceData:
    data = GraphStore(corpus, device) if corpus.task == "graph" else WholeGraph(corpus, device)
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()  # Other streams will read it.
    return data


def make_feed(runs: list[Run], data: DeviceData, settings: Settings, plain: bool) -> Feed:
    if isinstance(data, GraphStore):
        return MiniBatchFeed(data, runs, settings, padded=not plain)
    kind = InductiveFeed if runs[0].split.graphs else FullBatchFeed
    return kind(data, [run.split for run in runs], plain and settings.foreign)


def make_cohort(
    runs: list[Run], data: DeviceData, objective: Objective, settings: Settings, path: PathName
) -> Cohort:
    feed, first = make_feed(runs, data, settings, path == "plain"), runs[0]
    if path == "plain":
        edits = settings.foreign and try_out(first.model, data, first.split, settings.batch_size)
        return Cohort(runs, PlainLearner(first, data.device, edits), feed, objective, settings)
    sparse_width = data.sparse_width if isinstance(data, WholeGraph) else None
    learner = StackedLearner(runs, settings, data.device, sparse_width)
    if isinstance(feed, MiniBatchFeed):
        mask_batch_norms(learner.model)
    return Cohort(runs, learner, feed, objective, settings, Captures(learner.state, learner.rate))


def has_lazy_weights(model: Module) -> bool:
    return any(map(is_lazy, model.parameters()))


@torch.no_grad()
def try_out(
    model: Module,
    data: DeviceData,
    split: Split,
    batch_size: int,
    trusted: bool = False,
    training: bool = True,
) -> bool:
    """Runs a pass that leaves no trace, except that lazy weights get their shapes.

    Returns whether the model changed its input tensors in place. A ``trusted`` one never does, so
    it gets them uncopied, which keeps sparse features sparse.
    """
    attributes = data.sample(split, batch_size)
    attributes = attributes if trusted else copied(attributes)
    model.to(data.device).train(training)
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not is_lazy(buffer)]
    tensors = [value for value in attributes.values() if isinstance(value, Tensor) and not trusted]
    versions = list(map(private.edits, tensors))
    forward(model, attributes, [])
    for buffer, before in buffers:
        buffer.copy_(before)
    return versions != list(map(private.edits, tensors))


@torch.no_grad()
def heeds_weights(
    model: Module, data: DeviceData, split: Split, batch_size: int, trusted: bool
) -> bool:
    """Tells whether other edge weights change the model's outputs."""
    attributes: dict[str, Any] = data.sample(split, batch_size) | {"cache": {}}
    weight = attributes["message_weight"]
    other = torch.linspace(0.1, 2, len(weight), device=weight.device)
    changed = attributes | {"message_weight": other, "edge_weight": other, "cache": {}}
    outputs = []
    for batch in (attributes, changed):
        seed_generators(0, 0)
        outputs.append(forward(model.eval(), batch if trusted else copied(batch), []).pred)
    return not len(weight) or not torch.equal(*outputs)
