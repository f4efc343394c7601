"""The step from nodes to high-level units, which DCC and the Sinkhorn pooler share."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.nn import Linear

from graphgym_ext.nn.unit_blocks import UnitAttention, UnitConvolution
from graphgym_ext.ops import references
from graphgym_ext.ops.assignment import at_least_float32, balance, check_sinkhorn, cosine_scores
from graphgym_ext.ops.chunks import Chunks, Spans
from graphgym_ext.ops.coarsening import coarsen, dmon_loss, mincut_loss
from graphgym_ext.ops.sparse import SparseMatrix

AGGREGATES = ("sum", "mean")
ASSIGNMENTS = ("sinkhorn", "softmax", "dmon", "mincut")
INTERACTIONS = ("attention", "adjacency")
_LOSSES = {"dmon": dmon_loss, "mincut": mincut_loss}


class Units(NamedTuple):
    """A batch's high level."""

    z: Tensor  # [G, K, F]: the units, after they have interacted.
    s: Tensor  # [K, M, C]: the chunked assignment. Under `Spans`, [N, K].
    mass: Tensor  # [G, K]: the sum of each unit's assignment.
    loss: Tensor | None  # [G]: the assignment's auxiliary loss, if it has one.


class PrototypeEncoder(Module):
    """Assigns nodes to learned prototypes, pools them into units, and lets the units interact.

    The arguments are those of :class:`DCCConv`. Autocast does not apply inside: the logits of a
    low temperature, and sums over a large graph, are too large for half precision.
    """

    def __init__(
        self,
        channels: int,
        num_prototypes: int = 16,
        temperature: float = 0.1,
        iterations: int = 3,
        tau: float = 0.3,
        heads: int = 4,
        aggregate: str = "sum",
        assignment: str = "sinkhorn",
        interaction: str = "attention",
    ) -> None:
        super().__init__()
        check_sinkhorn(iterations, tau)
        if num_prototypes < 1 or not temperature > 0:
            raise ValueError(
                f"'num_prototypes' ({num_prototypes}) and 'temperature' ({temperature}) "
                "must be positive"
            )
        check_choice("aggregate", aggregate, AGGREGATES)
        check_choice("assignment", assignment, ASSIGNMENTS)
        check_choice("interaction", interaction, INTERACTIONS)
        self.temperature = temperature
        self.iterations = iterations if assignment == "sinkhorn" else 0
        self.tau = tau
        self.aggregate = aggregate
        self.assignment = assignment
        self.interaction = interaction
        self.needs_edges = assignment in _LOSSES or interaction == "adjacency"

        self.prototypes = Parameter(torch.empty(num_prototypes, channels))
        self.lin = Linear(channels, channels, bias=False)
        attend = interaction == "attention"
        self.block = UnitAttention(channels, heads) if attend else UnitConvolution(channels)
        torch.nn.init.orthogonal_(self.prototypes)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self.block.reset_parameters()
        torch.nn.init.orthogonal_(self.prototypes)

    def forward(
        self, x: Tensor, chunks: Chunks | Spans, adjacency: SparseMatrix | None = None
    ) -> Units:
        """``adjacency`` sums incoming messages. It is read only where ``needs_edges``."""
        with torch.autocast(x.device.type, enabled=False):
            s, mass, z = self._pool(x, chunks)
            if self.aggregate == "mean":
                z = z / (mass[..., None] + 1e-6)
            z = self.lin(z.to(self.prototypes.dtype))
            if not self.needs_edges:
                return Units(self.block(z), s, mass, None)

            assert adjacency is not None and isinstance(chunks, Chunks)
            if self.interaction == "adjacency":
                z = self.block(z, coarsen(s, chunks, adjacency).to(z.dtype))
            else:
                z = self.block(z)
            loss = _LOSSES.get(self.assignment)
            return Units(z, s, mass, loss(s, chunks, adjacency) if loss else None)

    def _pool(self, x: Tensor, chunks: Chunks | Spans) -> Sequence[Tensor]:
        if isinstance(chunks, Spans):
            numbers = [self.temperature, self.tau, self.iterations]
            return references.sinkhorn_pool([x, self.prototypes, chunks.ptr], numbers)[:3]
        x = chunks.split(at_least_float32(x))
        scores = cosine_scores(x, self.prototypes.to(x.dtype), self.temperature)
        s = balance(scores, chunks, self.iterations, self.tau)
        return s, chunks.mass(s), chunks.pool(s, x)


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"'{name}' must be one of {', '.join(choices)}, got '{value}'")
