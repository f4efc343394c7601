"""Node and link tasks: the whole graph at every step."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import index_to_mask

from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.train.forward import Inputs, Output
from graphgym_ext.train.learner import Learner
from graphgym_ext.train.objective import Predictions
from graphgym_ext.train.padding import as_weights, gather_rows, pad_rows


class WholeGraph:
    """A corpus on the device as one batch, with the operators that its models have asked for."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        self.corpus, self.device, self.links = corpus, device, corpus.task == "link_pred"
        ptr = corpus.slices["x"]
        tensors = corpus.data.to_dict() | {"x": None, "ptr": ptr, "batch": corpus.batch}
        self.attributes: dict[str, Any] = {
            name: value.to(device) for name, value in tensors.items() if isinstance(value, Tensor)
        }
        self.num_nodes = int(ptr[-1])
        self.attributes |= {
            "x": SparseFeatures.if_faster(corpus.data.x, device),
            "num_graphs": corpus.num_graphs,
            "num_nodes": self.num_nodes,
            "cache": {},
        }

    @property
    def sparse_width(self) -> int | None:
        x = self.attributes["x"]
        return x.size(1) if isinstance(x, SparseFeatures) else None

    def sample(self, split: Split, batch_size: int) -> dict[str, Any]:
        """Returns the attributes of a training batch."""
        graph, split = self.seen_by(split, "train") if split.graphs else (self, split)
        return graph.inputs([split], "train", by_split=True).of_run(0)[0]

    def seen_by(self, split: Split, part: str) -> tuple["WholeGraph", Split]:
        """Returns the graphs of one part of an inductive split, and a split of that part alone."""
        corpus, number = self.corpus.subset(split.graphs[part])
        rows, attrs = getattr(split, part), {}
        if self.links:
            attrs["edge_label_index"] = number[split.attrs["edge_label_index"][:, rows]]
            attrs["edge_label"] = split.attrs["edge_label"][rows]
        own = torch.arange(len(rows)) if self.links else number[rows]
        train, val, test = (own if name == part else own[:0] for name in PARTS)
        return WholeGraph(corpus, self.device), Split(train, val, test, 0, "fixed", attrs)

    def inputs(self, splits: list[Split], part: str, by_split: bool) -> Inputs:
        """Returns the batch for ``train``, or that for ``val``, which predicts every example.

        With ``by_split`` the head picks out the part, as under GraphGym. Links always are.
        """
        shared = self.attributes | {name: t.to(self.device) for name, t in splits[0].attrs.items()}
        if by_split:
            shared["cache"] = {}
        if self.links:
            rows = splits[0].train.to(self.device) if part == "train" else slice(None)
            pairs, labels = shared.pop("edge_label_index"), shared.pop("edge_label")
            asked = {f"{part}_edge_index": pairs[:, rows], f"{part}_edge_label": labels[rows]}
            return Inputs(shared | asked | {"split": part})
        if by_split:
            everything = torch.ones(self.num_nodes, dtype=torch.bool, device=self.device)
            shared |= {"split": part, "val_mask": everything}
        masks = torch.stack([index_to_mask(split.train, self.num_nodes) for split in splits])
        return Inputs(shared, {"train_mask": masks.to(self.device)})


class FullBatchFeed:
    """A ``Feed`` with one step an epoch, and one pass for validation and test together."""

    steps = 1

    def __init__(self, graph: WholeGraph, splits: list[Split], by_split: bool) -> None:
        self.training = graph.inputs(splits, "train", by_split)
        self.evaluation = graph.inputs(splits, "val", by_split)
        self.evaluation.shared["cache"] = self.training.shared["cache"]
        self.rows, self.changing = {}, list[Tensor]()
        for part in ("train", "val", "test"):
            index, real = pad_rows([getattr(split, part) for split in splits])
            if index.numel():
                self.rows[part] = index.to(graph.device), as_weights(real.to(graph.device))
        unknown = graph.links or "train" not in self.rows
        self.own = [] if unknown else [*self.rows["train"], self.training.stacked["train_mask"]]

    def plan(self, epoch: int) -> list[Hashable]:
        return [None]

    def train(
        self, learner: Learner, shape: Hashable, step: Tensor
    ) -> tuple[Predictions, dict[str, Tensor]]:
        output = learner.predict(self.training)
        real = self.rows["train"][1]
        if "split" in self.training.shared and output.pred.size(1) == real.size(1):
            return Predictions(output.pred, output.y, real), output.logs
        return self._pick(output, "train"), output.logs

    def evaluate(self, learner: Learner) -> dict[str, Predictions]:
        output = learner.predict(self.evaluation)
        return {part: self._pick(output, part) for part in self.rows if part != "train"}

    def _pick(self, output: Output, part: str) -> Predictions:
        index, real = self.rows[part]
        return Predictions(gather_rows(output.pred, index), gather_rows(output.y, index), real)


class InductiveFeed:
    """A ``Feed`` for runs of one split, in which each part passes through the model on its own."""

    steps = 1

    def __init__(self, graph: WholeGraph, splits: list[Split], by_split: bool) -> None:
        self.own, self.changing = list[Tensor](), list[Tensor]()
        self.feeds = {}
        for part in PARTS:
            if len(getattr(splits[0], part)):
                seen, split = graph.seen_by(splits[0], part)
                self.feeds[part] = FullBatchFeed(seen, [split] * len(splits), by_split)
        self.plan, self.train = self.feeds["train"].plan, self.feeds.pop("train").train

    def evaluate(self, learner: Learner) -> dict[str, Predictions]:
        return {part: feed.evaluate(learner)[part] for part, feed in self.feeds.items()}
