"""``gnn.head: ledf``."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.head import GNNNodeHead
from yacs.config import CfgNode

from graphgym_ext.components.rewiring import dtps
from graphgym_ext.config.dataset import is_first_release
from graphgym_ext.config.tree import Config
from graphgym_ext.data.preprocess import Step
from graphgym_ext.data.splits import PROTOCOLS
from graphgym_ext.errors import InputError
from graphgym_ext.nn.hop_fusion import FUSIONS
from graphgym_ext.nn.ledf import LEDF, TOPOLOGIES
from graphgym_ext.ops import references
from graphgym_ext.ops.edges import carry_over
from graphgym_ext.ops.sparse import SparseMatrix
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import TRANSFORMS, claim

declare(
    Key("ledf.q1", 10, "Hops on the original graph.", low=0, high=1000, search="int(1,16)"),
    Key("ledf.q2", 10, "Hops on the rewired graph.", low=0, high=1000, search="int(1,16)"),
    Key("ledf.depth", 3, "Layers in each deep fusion network.", low=1, high=100, search="int(2,4)"),
    Key(
        "ledf.epsilon",
        0.1,
        "Weight of the backbone's own logits in the output.",
        low=0,
        search="uniform(0,1)",
    ),
    Key("ledf.fusion", "deep", "How a node's hops are merged.", choices=FUSIONS),
    Key("ledf.topology", "dual", "The graphs that LEDF propagates over.", choices=TOPOLOGIES),
)

EDGES = {"original": "edge_index", "rewired": "edge_index_rewired"}

# Table 3 of the paper.
PROTOCOLS["ledf"] = {
    **dict.fromkeys(("Cora", "CiteSeer", "PubMed", "ogbn-arxiv")),
    **dict.fromkeys(("Texas", "Wisconsin", "Cornell"), (10, 50, 100)),
    "ACM": (60, 600, 1200),
    "CS": (300, 500, 1000),
    "Arxiv2023": (27718, 9239, 9239),
    "MNIST": (200, 300, 1500),
    "BlogCatalog": (120, 500, 1000),
    "Chameleon": (114, 500, 1000),
    "Squirrel": (260, 500, 1000),
}


@TRANSFORMS.append
def _second_graph(config: Config) -> Step | None:
    needed = config["gnn"]["head"] == "ledf" and config["ledf"]["topology"] != "original"
    return Step(dtps(config), EDGES["rewired"]) if needed else None


@rule
def _head_needs_a_node_task(config: CfgNode) -> None:
    if config.gnn.head == "ledf" and config.dataset.task != "node":
        raise InputError(
            f"gnn.head: ledf predicts for nodes, but dataset.task is '{config.dataset.task}'."
        )


def logit_width(dim_out: int) -> int:
    """Returns the number of logits to work on. GraphGym gives two classes only one."""
    return 2 if dim_out == 1 and "classification" in cfg.dataset.task_type else dim_out


def predictions(logits: Tensor, dim_out: int, batch: Data) -> tuple[Tensor, Tensor | None]:
    """Returns a node head's result: ``dim_out`` scores and the labels, of the split if named."""
    if logits.size(1) != dim_out:
        logits = logits[:, 1:] - logits[:, :1]
    if "split" not in batch:
        return logits, batch.y
    mask = batch[f"{batch.split}_mask"]
    return logits[mask], None if batch.y is None else batch.y[mask]


class BatchLEDF(LEDF):
    """:class:`LEDF` as the config describes it, on the graphs of a batch."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, **cfg.ledf, symmetric=cfg.dtps.symmetric)
        self.has_kernel = (
            self.fusion == "deep" and max(self.q1, self.q2) < 64 and cfg.ledf.depth < 8
        )
        self.directed = cfg.dataset.directed and not (
            cfg.dataset.to_undirected or is_first_release(cfg)
        )

    def forward(self, logits: Tensor, batch: Data) -> Tensor:  # type: ignore[override]
        if (
            self.has_kernel
            and all(EDGES[name] in batch for name in self.branches)
            and references.deep_hops.serves(logits)
        ):
            groups = [list(self.branches)] if self.q1 == self.q2 else [[n] for n in self.branches]
            return self.merge(
                [out for names in groups for out in self._fused(names, logits, batch)], logits
            )
        stacks = self.stacks(logits, batch)
        if self.fusion == "attention" and self.training and context.has_channel(batch):
            for name, stack in stacks.items():
                for hop, weight in enumerate(self.branches[name].influence(stack.detach())):
                    context.log_value(batch, f"attention_{name}_{hop}", weight)
        return self.fuse(stacks, logits)

    def stacks(self, logits: Tensor, batch: Data) -> dict[str, Tensor]:
        """Returns the hops of ``logits`` on each topology in use."""
        return self.propagate(logits, *(self._graph(name, logits, batch) for name in EDGES))

    def _fused(self, names: list[str], logits: Tensor, batch: Data) -> Sequence[Tensor]:
        """Takes the hops on graphs with equally many at once, and fuses them, in one kernel."""
        graphs: Any = [self._graph(name, logits, batch) for name in names]
        key = ("ledf", *names, self.symmetric, self.directed)
        matrix = context.cached(batch, key, lambda: reduce(SparseMatrix.beside, graphs))
        layers = [weight for name in names for weight in self.branches[name].weights]
        weights = torch.cat([weight.flatten() for weight in layers]).view(len(names), -1)
        widths = [weight.size(1) for weight in layers[: len(layers) // len(names)]] + [1]
        return references.deep_hops([logits, weights, *matrix.compressed], widths)[0].unbind()

    def _graph(self, name: str, logits: Tensor, batch: Data) -> SparseMatrix | None:
        if name not in self.branches or EDGES[name] not in batch:
            return None
        if self.directed and name == "original":
            return context.operator(batch, "gcn")
        edges, weight = batch[EDGES[name]], context.edge_weight(batch)

        def build() -> SparseMatrix:
            if weight is None:
                return self.normalize(edges, logits)
            # An edge that DTPS has added weighs as much as the mean edge.
            carried = carry_over(weight, batch.edge_index, edges, len(logits), 1)
            return self.normalize(edges, logits, carried)

        return context.cached(batch, ("ledf", name, self.symmetric, logits.dtype), build)


class LEDFHead(GNNNodeHead):
    """GraphGym's node head, followed by :class:`LEDF` over all nodes."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        # GraphGym passes gnn.dim_inner even when the raw features come straight to the head.
        if not (cfg.gnn.layers_mp or cfg.gnn.layers_pre_mp or cfg.dataset.node_encoder):
            dim_in = cfg.share.dim_in
        super().__init__(dim_in, logit_width(dim_out))
        self.dim_out = dim_out
        self.ledf = BatchLEDF(logit_width(dim_out))

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | None]:
        batch = self.layer_post_mp(batch)
        return predictions(self.ledf(batch.x, batch), self.dim_out, batch)


claim(register.head_dict, "ledf", LEDFHead)
