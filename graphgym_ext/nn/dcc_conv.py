"""The dual-level collaborative convolution of ADC-GNN."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Identity, Module
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset

from graphgym_ext.nn.prototype_encoder import INTERACTIONS, PrototypeEncoder, Units, check_choice
from graphgym_ext.ops.chunks import Chunks, Spans
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


class DCCDetails(NamedTuple):
    """What :class:`DCCConv` did to a batch."""

    assignment: Tensor  # [N, K]: S.
    gate: Tensor  # [N, F]: the share of the high level in each output.
    mass: Tensor  # [G, K]: the sum of each prototype's assignment.
    loss: Tensor  # The auxiliary loss, as a mean over graphs. Zero if there is none.


class DualLevelFusion(Module):
    """All of :class:`DCCConv` but its convolution. Options go to :class:`PrototypeEncoder`."""

    def __init__(self, channels: int, *options: Any) -> None:
        super().__init__()
        self.encoder = PrototypeEncoder(channels, *options)
        self.gate = Linear(2 * channels, channels, bias_initializer="zeros")

    def reset_parameters(self) -> None:
        self.encoder.reset_parameters()
        self.gate.reset_parameters()

    def forward(
        self, x: Tensor, local: Tensor, chunks: Chunks | Spans, adjacency: SparseMatrix | None
    ) -> tuple[Tensor, Tensor, Units]:
        """Mixes the high level of ``x`` into ``local``. Returns the mix, the gate and the units."""
        units = self.encoder(x, chunks, adjacency)
        high = chunks.lift(units.s.to(units.z.dtype), units.z).to(local.dtype)
        # Two products, since joining the inputs would keep a copy of both for the backward pass.
        for_local, for_high = self.gate.weight.T.chunk(2)
        gate = self.gate.bias.addmm(local, for_local).addmm(high, for_high).sigmoid()
        return local.lerp(high, gate.to(local.dtype)), gate, units


class DCCConv(Module):
    r"""The dual-level collaborative convolution from "ADC-GNN: Adaptive Dual-level Collaborative
    Graph Neural Networks for Graph Classification".

    .. math::
        \mathbf{S} &= \mathrm{sinkhorn}(\cos(\mathbf{X}, \mathbf{P}) / \epsilon) \\
        \mathbf{X}_h &= \mathbf{S} \, \mathrm{Transformer}(\mathbf{S}^\top \mathbf{X W}_{in}),
        \qquad \mathbf{X}_n = \mathrm{conv}(\mathbf{X}, \mathbf{A}) \\
        \alpha &= \sigma([\mathbf{X}_n \| \mathbf{X}_h] \mathbf{W}_g + \mathbf{b}_g),
        \qquad \mathbf{X}' = \alpha \odot \mathbf{X}_h + (1 - \alpha) \odot \mathbf{X}_n

    Each graph is treated alone, in time and memory linear in the batch's nodes and edges.

    Args:
        channels: The size of each input and output sample.
        conv: The node-level convolution, from ``channels`` to ``channels``. It is called as
            ``conv(x, edge_index)``, with ``edge_attr=`` if that is given.
        num_prototypes: The number :math:`K` of prototypes. (default: ``16``)
        temperature: The temperature :math:`\epsilon`. (default: ``0.1``)
        iterations: The number of Sinkhorn rounds. (default: ``3``)
        tau: The strength of Sinkhorn's balancing. (default: ``0.3``)
        heads: The number of attention heads. It must divide ``channels``. (default: ``4``)
        aggregate: ``"sum"``, or ``"mean"`` to divide each unit by its mass, which suits graphs
            of thousands of nodes. (default: ``"sum"``)
        assignment: ``"sinkhorn"``, ``"softmax"``, or the softmax with the auxiliary loss of
            ``"dmon"`` or ``"mincut"``, which ``return_details`` gives. (default: ``"sinkhorn"``)
        interaction: ``"attention"``, ``"adjacency"`` for a GCN step on
            :math:`\mathbf{S}^\top \mathbf{A S}`, or ``"none"`` for ``conv`` alone.
            (default: ``"attention"``)
        project: Maps an input of another width to ``channels`` first. (default: ``None``)

    Shapes:
        - **input:** node features :math:`(N, F)`, edge indices :math:`(2, E)`,
          batch vector :math:`(N)` *(optional)*, edge features :math:`(E, D)` *(optional)*
        - **output:** node features :math:`(N, F)`, and :class:`DCCDetails` if ``return_details``
    """

    def __init__(
        self,
        channels: int,
        conv: Module,
        num_prototypes: int = 16,
        temperature: float = 0.1,
        iterations: int = 3,
        tau: float = 0.3,
        heads: int = 4,
        aggregate: str = "sum",
        assignment: str = "sinkhorn",
        interaction: str = "attention",
        project: Module | None = None,
    ) -> None:
        super().__init__()
        check_choice("interaction", interaction, (*INTERACTIONS, "none"))
        self.channels = channels
        self.num_prototypes = num_prototypes
        self.project = project or Identity()
        self.conv = conv
        options = (num_prototypes, temperature, iterations, tau, heads, aggregate, assignment)
        high_level = interaction != "none"
        self.fusion = DualLevelFusion(channels, *options, interaction) if high_level else None

    def reset_parameters(self) -> None:
        reset(self.project)
        reset(self.conv)
        if self.fusion is not None:
            self.fusion.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        edge_attr: Tensor | None = None,
        num_graphs: int | None = None,
        return_details: bool = False,
    ) -> Tensor | tuple[Tensor, DCCDetails]:
        x = self.project(x)
        local = self.conv(x, edge_index, **({} if edge_attr is None else {"edge_attr": edge_attr}))
        if local.shape != (x.size(0), self.channels):
            raise ValueError(f"'conv' must give {self.channels} channels, got {local.size(-1)}")
        if self.fusion is None:
            if return_details:
                raise ValueError("With interaction='none' there is no high level to describe")
            return local

        chunks = Chunks.of(x, batch, num_graphs)
        needs_edges = self.fusion.encoder.needs_edges
        matrix = adjacency(edge_index, x.size(0), dtype=x.dtype) if needs_edges else None
        out, gate, units = self.fusion(x, local, chunks, matrix)
        if not return_details:
            return out
        loss = units.mass.new_zeros(()) if units.loss is None else units.loss.mean()
        return out, DCCDetails(chunks.by_node(units.s), gate, units.mass, loss)

    def __repr__(self) -> str:
        return f"DCCConv({self.channels}, conv={self.conv}, num_prototypes={self.num_prototypes})"
