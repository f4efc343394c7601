"""The LEDF operator over a graph and its rewired twin."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict, Parameter
from torch_geometric.nn.inits import uniform

from graphgym_ext.errors import InputError, suggest
from graphgym_ext.nn.hop_fusion import HopFusion
from graphgym_ext.ops.edges import carry_over
from graphgym_ext.ops.sparse import SparseMatrix, adjacency

TOPOLOGIES = ("dual", "original", "rewired")

Graph = Tensor | SparseMatrix


class LEDF(Module):
    r"""The head from the "Layer Embedding Deep Fusion Graph Neural Network" paper.

    .. math::
        \mathbf{H} &= \mathrm{fuse}(\mathbf{P}, \mathbf{\hat{A}} \mathbf{P}, \ldots,
        \mathbf{\hat{A}}^{Q_1} \mathbf{P})

        \mathbf{H}_R &= \mathrm{fuse}_R(\mathbf{P}, \mathbf{\hat{A}}_R \mathbf{P}, \ldots,
        \mathbf{\hat{A}}_R^{Q_2} \mathbf{P})

        \mathbf{P}^{\prime} &= \alpha \mathbf{H} + (1 - \alpha) \mathbf{H}_R + \epsilon \mathbf{P}

    :math:`\mathbf{P}` holds any backbone's logits, :math:`\mathbf{\hat{A}}` is the adjacency
    matrix with self-loops, symmetrically normalised, and :math:`\mathbf{\hat{A}}_R` is the same
    for the graph rewired by :class:`~graphgym_ext.transforms.DTPS`. One gate scores both
    results, and a softmax over the two scores gives each node's :math:`\alpha`.

    Args:
        channels (int): The number of logits a node.
        q1 (int, optional): Hops :math:`Q_1` on the original graph. (default: :obj:`10`)
        q2 (int, optional): Hops :math:`Q_2` on the rewired graph. (default: :obj:`10`)
        depth (int, optional): Layers in each fusion network. (default: :obj:`3`)
        epsilon (float, optional): The residual's weight :math:`\epsilon`. (default: :obj:`0.1`)
        fusion (str, optional): See :class:`HopFusion`. (default: :obj:`"deep"`)
        topology (str, optional): :obj:`"dual"`, or :obj:`"original"` or :obj:`"rewired"` for
            one graph and no gate. (default: :obj:`"dual"`)
        symmetric (bool, optional): Whether every edge carries messages both ways. If not, edge
            :math:`(i, j)` is the entry :math:`A_{ij}`, so a node gathers from the nodes that it
            points to, such as those that it chose in DTPS. (default: :obj:`True`)
        cached (bool, optional): Whether to keep the first call's normalised graphs for all later
            calls. Only for transductive learning. (default: :obj:`False`)

    Shapes:
        - **input:** logits :math:`(|\mathcal{V}|, C)`, edge indices :math:`(2, |\mathcal{E}|)`,
          rewired edge indices :math:`(2, |\mathcal{E}_R|)`. Either graph may instead be the
          result of :meth:`normalize`.
        - **output:** logits :math:`(|\mathcal{V}|, C)`
    """

    def __init__(
        self,
        channels: int,
        q1: int = 10,
        q2: int = 10,
        depth: int = 3,
        epsilon: float = 0.1,
        fusion: str = "deep",
        topology: str = "dual",
        symmetric: bool = True,
        cached: bool = False,
    ) -> None:
        super().__init__()
        if topology not in TOPOLOGIES:
            raise InputError(f"Unknown topology '{topology}'. {suggest(topology, TOPOLOGIES)}")
        self.channels, self.q1, self.q2, self.epsilon = channels, q1, q2, epsilon
        self.fusion, self.topology, self.symmetric = fusion, topology, symmetric
        self.cached = cached
        self.branches: Mapping[str, HopFusion] = ModuleDict(  # type: ignore[assignment]
            {
                name: HopFusion(channels, hops, fusion, depth)
                for name, hops in (("original", q1), ("rewired", q2))
                if topology in ("dual", name)
            }
        )
        if topology == "dual":
            hidden = max(2, channels // 2)
            self.gate_in = Parameter(torch.empty(hidden, channels))
            self.gate_out = Parameter(torch.empty(1, hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._graphs: dict[str, SparseMatrix] = {}
        for branch in self.branches.values():
            branch.reset_parameters()
        if self.topology == "dual":
            for weight in (self.gate_in, self.gate_out):
                uniform(weight.size(1), weight)

    def forward(
        self, logits: Tensor, edge_index: Graph | None, edge_index_rewired: Graph | None = None
    ) -> Tensor:
        return self.fuse(self.propagate(logits, edge_index, edge_index_rewired), logits)

    def normalize(
        self, edge_index: Tensor, logits: Tensor, edge_weight: Tensor | None = None
    ) -> SparseMatrix:
        r"""Returns :math:`\mathbf{\hat{A}}` for the nodes, and at the precision, of ``logits``."""
        edges = _both_ways(edge_index, len(logits)) if self.symmetric else edge_index.flip(0)
        if self.symmetric and edge_weight is not None:
            edge_weight = carry_over(edge_weight, edge_index, edges, len(logits), 1)
        return adjacency(edges, len(logits), "gcn", logits.dtype, edge_weight)

    def propagate(
        self, logits: Tensor, edge_index: Graph | None, edge_index_rewired: Graph | None = None
    ) -> dict[str, Tensor]:
        """Returns the ``[Q + 1, nodes, channels]`` stack of hops on each topology in use."""
        if logits.dim() != 2 or logits.size(1) != self.channels:
            raise InputError(
                f"LEDF expects logits of shape [nodes, {self.channels}], got {list(logits.shape)}."
            )
        graphs = {"original": edge_index, "rewired": edge_index_rewired, **self._graphs}
        stacks = {}
        for name, branch in self.branches.items():
            graph = graphs[name]
            if graph is None:
                raise InputError(
                    f"LEDF with topology='{self.topology}' needs the {name} graph's edges. "
                    "graphgym_ext.transforms.DTPS makes edge_index_rewired."
                )
            if isinstance(graph, Tensor):
                graph = self.normalize(graph, logits)
                if self.cached:
                    self._graphs[name] = graph
            hops = [logits]
            for _ in range(branch.hops):
                hops.append(graph @ hops[-1])
            stacks[name] = torch.stack(hops).to(logits.dtype)
        return stacks

    def fuse(self, stacks: dict[str, Tensor], logits: Tensor) -> Tensor:
        """Returns the output for the result of :meth:`propagate`."""
        return self.merge([branch(stacks[name]) for name, branch in self.branches.items()], logits)

    def merge(self, fused: Sequence[Tensor], logits: Tensor) -> Tensor:
        """Returns the output for each topology's fused hops."""
        out, *other = fused
        if other:
            out = other[0] + self.alpha(out, other[0]).unsqueeze(1) * (out - other[0])
        return out + self.epsilon * logits

    def alpha(self, original: Tensor, rewired: Tensor) -> Tensor:
        """Returns each node's weight on the first of the two fused results."""
        # The gate is linear after its ReLU, and a softmax over two is a sigmoid of the difference.
        hidden = (self.gate_in @ original.T).relu() - (self.gate_in @ rewired.T).relu()
        return (self.gate_out @ hidden).sigmoid().squeeze(0)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, q1={self.q1}, q2={self.q2}, "
            f"fusion={self.fusion}, topology={self.topology})"
        )


def _both_ways(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Returns each edge once in each direction. Any self-loops left are to be ignored."""
    source, target = torch.cat([edge_index, edge_index.flip(0)], dim=1).long()
    key = (target * num_nodes + source).sort().values
    source, target = key % num_nodes, key // num_nodes
    first = key != torch.cat([key.new_full((1,), -1), key])[:-1]
    if torch.compiler.is_compiling():
        # No shape may depend on the data, so repeats become loops, which get no weight.
        return torch.stack([source.where(first, target), target])
    return torch.stack([source[first], target[first]])
