"""GKNN with the graphlet kernel, from "Graph Kernel Neural Networks" (Cosmo et al.)."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import LeakyReLU, Module, Parameter
from torch.nn.functional import normalize, one_hot

from graphgym_ext.nn.blocks import perceptron
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.ops.graphlets import NODES, shapes


class GKNN(Module):
    """Compares each node's ``counts``, from ``transforms.Graphlets``, with small learned graphs.

    The kernel reads no labels, so a further layer only adds masks. Returns the logits, and a loss
    that rewards nodes for answering to different masks.
    """

    plain_only = "it edits its masks at random"

    def __init__(
        self,
        channels: int,
        out_channels: int,
        num_layers: int = 2,
        masks: int = 16,
        nodes: int = 6,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        edges = list(combinations(range(nodes), 2))
        parts = [
            list(map(edges.index, combinations(s, 2))) for s in combinations(range(nodes), NODES)
        ]
        self.register_buffer("parts", torch.tensor(parts), persistent=False)
        self.register_buffer("shapes", torch.from_numpy(shapes()), persistent=False)
        self.num_layers = num_layers
        self.logits = Parameter(0.01 * torch.randn(num_layers * masks, len(edges)))
        self.scale = Parameter(torch.ones(num_layers * masks))
        self.head = perceptron(
            [num_layers * masks, channels, channels, out_channels], dropout, LeakyReLU
        )

    def forward(self, graphs: Graphs, counts: Tensor) -> tuple[Tensor, Tensor]:
        responses = normalize(counts.to(self.scale.dtype)) @ self._masks().T * self.scale
        shares = responses.unflatten(1, (self.num_layers, -1)).softmax(2)
        of_mean, of_each = (torch.special.entr(p).sum(-1).mean() for p in (shares.mean(0), shares))
        return self.head(graphs.total(responses)), of_each - of_mean

    def _masks(self) -> Tensor:
        """Returns each mask's unit counts. Their gradient is the effect of flipping one edge."""
        present, chance = self.logits > 0, self.logits.sigmoid()
        counts = self._counts(present)
        if not self.training:
            return counts
        odds = chance.detach().where(~present, 1 - chance.detach()).nan_to_num(1) + 1e-12
        other = present ^ one_hot(odds.multinomial(1)[:, 0], present.size(1)).bool()
        pull = ((present.long() - other.long()) * chance).sum(1, keepdim=True)
        return counts + (counts - self._counts(other)) * (pull - pull.detach())

    def _counts(self, present: Tensor) -> Tensor:
        bits = present[:, self.get_buffer("parts")].long()
        patterns = (bits << torch.arange(bits.size(2), device=bits.device)).sum(2)
        return normalize(self.get_buffer("shapes")[patterns].sum(1).to(self.scale.dtype))
