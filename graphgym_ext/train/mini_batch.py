"""Graph tasks: shuffled mini-batches for training, and fixed larger ones for evaluation."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.train.forward import Inputs
from graphgym_ext.train.graph_store import GraphStore, Shape
from graphgym_ext.train.learner import Learner
from graphgym_ext.train.objective import Predictions
from graphgym_ext.train.padding import as_weights, gather_rows, pad_rows
from graphgym_ext.train.spec import Run, Settings

# On a GPU, then on a CPU: the cost of capturing all shapes against that of padding, and the
# nodes that a cohort evaluates at once.
_CAPTURE_COST = (12, 12)
_EVALUATION_NODES = (65536, 4096)


def num_batches(num_graphs: int, batch_size: int) -> int:
    """Counts batches. A last one of one graph joins the one before, since BatchNorm needs two."""
    full, rest = divmod(num_graphs, batch_size)
    return max(1, full + (rest > 1))


def batch_order(graphs: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """Returns the order in which a run sees its training graphs in an epoch."""
    return np.random.default_rng([seed, epoch]).permutation(graphs)


class MiniBatchFeed:
    """A ``Feed`` for runs with equal numbers of batches. With ``padded``, shapes are few."""

    def __init__(
        self, store: GraphStore, runs: list[Run], settings: Settings, padded: bool
    ) -> None:
        self.store, self.runs, self.settings = store, runs, settings
        size = settings.batch_size
        self.steps = num_batches(len(runs[0].split.train), size)
        # Finer shapes waste less on padding but need more captures, which long runs can afford.
        balance = (
            _CAPTURE_COST[store.device.type == "cpu"] / self.steps / settings.max_epoch
        ) ** 0.5
        self.growth = 1 + float(np.clip(balance, 0.05, 0.5)) if padded else None
        # Others' layers may edit their input in place, which sparse features would not keep.
        self.sparse = padded and not settings.foreign
        last = max(len(run.split.train) for run in runs) - (self.steps - 1) * size
        self.size = size if self.steps > 1 else 0
        self.slots = max(self.size, last) + 1
        self.order = torch.empty(
            len(runs), self.steps, self.slots, dtype=torch.long, device=store.device
        )
        self.own = self.changing = [self.order]
        parts = {
            part: pad_rows([getattr(run.split, part) for run in runs], store.empty)
            for part in ("val", "test")
        }
        self.real = {part: as_weights(real.to(store.device)) for part, (_, real) in parts.items()}
        ids = torch.cat([ids for ids, _ in parts.values()], 1)
        self.evaluation, self.places = evaluation_batches(store, ids, settings, self.sparse)

    def plan(self, epoch: int) -> list[Shape]:
        ids = np.full(self.order.shape, self.store.empty)
        head = (self.steps - 1) * self.size
        for rows, run in zip(ids, self.runs, strict=True):
            order = batch_order(run.split.train.numpy(), run.seed, epoch)
            rows[:-1, : self.size] = order[:head].reshape(self.steps - 1, self.size)
            rows[-1, : len(order) - head] = order[head:]
        if self.settings.aligned:
            # Each run keeps its batches, and takes its k-th largest when the others take theirs.
            full = ids[:, :-1]
            ranks = self.store.bulk(full).argsort(1, kind="stable")
            turns = ranks[:, np.random.default_rng(epoch).permutation(self.steps - 1)]
            ids[:, :-1] = np.take_along_axis(full, turns[..., None], 1)
        self.order.copy_(torch.from_numpy(ids), non_blocking=True)
        return self.store.shapes(ids, self.growth)

    def train(
        self, learner: Learner, shape: Hashable, step: Tensor
    ) -> tuple[Predictions, dict[str, Tensor]]:
        assert isinstance(shape, Shape)
        ids = self.order.index_select(1, step)[:, 0]
        inputs = self.store.assemble(ids, shape, self.sparse)
        pred, y, logs = learner.predict(replace(inputs, shared=inputs.shared | {"split": "train"}))
        if missing := self.slots - shape.graphs:
            pred, y = (F.pad(t, (0, 0) * (t.dim() - 2) + (0, missing)) for t in (pred, y))
        return Predictions(pred, y, as_weights(ids != self.store.empty)), logs

    def evaluate(self, learner: Learner) -> dict[str, Predictions]:
        outputs = [(learner.predict(inputs), count) for inputs, count in self.evaluation]
        sizes = [real.size(1) for real in self.real.values()]
        pred = torch.cat([out.pred[:, :count] for out, count in outputs], 1)
        y = torch.cat([out.y[:, :count] for out, count in outputs], 1)
        if self.places is not None:
            pred, y = (gather_rows(values, self.places) for values in (pred, y))
        preds, ys = pred.split(sizes, 1), y.split(sizes, 1)
        return {
            part: Predictions(pred, y, real)
            for (part, real), pred, y in zip(self.real.items(), preds, ys, strict=True)
            if real.numel()
        }


def evaluation_batches(
    store: GraphStore, ids: Tensor, settings: Settings, sparse: bool
) -> tuple[list[tuple[Inputs, int]], Tensor | None]:
    """Assembles ``[R, n]`` graphs once. Returns each batch with its number of graphs and, if they
    are in another order, the place of each graph.

    A built-in model's output for a graph ignores the rest of the batch, so batches can be large.
    """
    size = settings.batch_size
    if settings.large_batches:
        size = max(
            size, int(_EVALUATION_NODES[store.device.type == "cpu"] / len(ids) / store.mean_nodes)
        )
    batches, chunks, places = [], ids.split(size, 1), None
    if len(ids) > 1 and len(chunks) > 1:
        # Graphs are dealt by size, there and back, so that no run's batch is much the largest.
        by_size = torch.from_numpy(store.bulk(ids.numpy()[..., None]).argsort(1)).flip(1)
        turn = torch.arange(ids.size(1)) % (2 * len(chunks))
        batch = turn.minimum(2 * len(chunks) - 1 - turn)
        order = by_size[:, batch.argsort(stable=True)]
        chunks = ids.gather(1, order).split(batch.bincount().tolist(), 1)
        places = order.argsort(1).to(store.device)
    for chunk in chunks:
        if len(ids) == 1:
            # A lone run sees the same tensors at every pass, so layers can keep their operators.
            inputs = Inputs(store.exactly(chunk[0], sparse) | {"cache": {}})
        else:
            slots = F.pad(chunk, (0, 1), value=store.empty)
            [shape] = store.shapes(slots[:, None].numpy(), growth=1.001)
            inputs = store.assemble(slots.to(store.device), shape)
        batches.append((replace(inputs, shared=inputs.shared | {"split": "val"}), chunk.size(1)))
    return batches, places
