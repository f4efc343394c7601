"""A readout and coarsening operator on DCC's prototypes."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import Module

from graphgym_ext.nn.prototype_encoder import PrototypeEncoder, Units
from graphgym_ext.ops.chunks import Chunks
from graphgym_ext.ops.coarsening import coarsen
from graphgym_ext.ops.sparse import adjacency


class Coarsening(NamedTuple):
    """Each graph as a dense graph of ``K`` units, ready for PyG's dense convolutions."""

    assignment: Tensor  # [N, K]: S.
    x: Tensor  # [G, K, F]: the units.
    adj: Tensor  # [G, K, K]: S^T A S, with sources along the rows as in `to_dense_adj`.


class SinkhornPooling(Module):
    r"""A readout on the high-level units of :class:`DCCConv`. The ADC-GNN paper has none such.

    .. math::
        \mathbf{S} = \mathrm{sinkhorn}(\cos(\mathbf{X}, \mathbf{P}) / \epsilon), \qquad
        \mathbf{Z} = \mathrm{Transformer}(\mathbf{S}^\top \mathbf{X W}_{in}), \qquad
        \mathbf{r} = \sum_k \Big(\sum_i S_{ik}\Big) \mathbf{z}_k

    The weights add up to the number of nodes, so the result grows with the graph, as a sum does.

    Args:
        channels: The size of each input and output sample.
        num_prototypes: The number :math:`K` of prototypes. (default: ``16``)
        temperature: The temperature :math:`\epsilon`. (default: ``0.1``)
        iterations: The number of Sinkhorn rounds. (default: ``3``)
        tau: The strength of Sinkhorn's balancing. (default: ``0.3``)
        heads: The number of attention heads. It must divide ``channels``. (default: ``4``)
        aggregate: ``"sum"``, or ``"mean"`` to divide each unit by its mass. (default: ``"sum"``)

    Shapes:
        - **input:** node features :math:`(N, F)`, batch vector :math:`(N)` *(optional)*
        - **output:** graph features :math:`(G, F)`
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
    ) -> None:
        super().__init__()
        self.channels = channels
        self.num_prototypes = num_prototypes
        self.encoder = PrototypeEncoder(
            channels, num_prototypes, temperature, iterations, tau, heads, aggregate
        )

    def reset_parameters(self) -> None:
        self.encoder.reset_parameters()

    def forward(
        self, x: Tensor, batch: Tensor | None = None, num_graphs: int | None = None
    ) -> Tensor:
        return self.read_out(self.encoder(x, Chunks.of(x, batch, num_graphs)))

    def read_out(self, units: Units) -> Tensor:
        return (units.mass[..., None] * units.z).sum(1).to(units.z.dtype)

    def coarsen(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
    ) -> Coarsening:
        """Returns the assignment, the units and the adjacency between them."""
        chunks = Chunks.of(x, batch, num_graphs)
        units = self.encoder(x, chunks)
        coarse = coarsen(units.s, chunks, adjacency(edge_index, x.size(0), dtype=x.dtype))
        return Coarsening(chunks.by_node(units.s), units.z, coarse.mT)

    def __repr__(self) -> str:
        return f"SinkhornPooling({self.channels}, num_prototypes={self.num_prototypes})"
