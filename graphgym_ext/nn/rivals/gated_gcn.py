"""GatedGCN, from "Benchmarking Graph Neural Networks" (Dwivedi et al.)."""

from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Module, ReLU, Sequential
from torch_geometric.nn import Linear

from graphgym_ext.nn.blocks import Activation
from graphgym_ext.ops.segment import segment_sum


class GatedGCNConv(Module):
    r"""Returns new node features, before any norm or activation, and new edge features.

    .. math::
        t_{ij} = D x_i + E x_j + C e_{ij}, \quad
        x_i' = A x_i + \frac{\sum_j \sigma(t_{ij}) B x_j}{\sum_j \sigma(t_{ij}) + 10^{-6}}, \quad
        e_{ij}' = e_{ij} + \mathrm{act}(\mathrm{BN}(t_{ij}))

    Edge features are ``out_channels`` wide, and all ones if there are none.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dropout: float = 0.0,
        residual: bool = True,
        act: Activation = ReLU,
    ) -> None:
        super().__init__()
        self.residual = residual
        self.nodes = Linear(in_channels, 4 * out_channels)  # A, B, D and E.
        self.edges = Linear(out_channels, out_channels)
        self.update: Module | None = Sequential(BatchNorm1d(out_channels), act(), Dropout(dropout))

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor | None) -> tuple[Tensor, Tensor]:
        (source, target), (own, sent, to, by) = edge_index, self.nodes(x).chunk(4, 1)
        e = own.new_ones(len(source), own.size(1)) if e is None else e
        t = to.index_select(0, target) + by.index_select(0, source) + self.edges(e)
        gate = t.sigmoid()
        total = segment_sum(gate * sent.index_select(0, source), target, len(x))
        x = own + total / (segment_sum(gate, target, len(x)) + 1e-6)
        if self.update is None or (self.training and len(t) < 2):  # Too few for statistics.
            return x, e
        return x, e + self.update(t) if self.residual else self.update(t)


def drop_last_edge_update[M: Module](model: M) -> M:
    """Removes the weights that would update edges which no later layer reads."""
    for conv in [part for part in model.modules() if isinstance(part, GatedGCNConv)][-1:]:
        conv.update = None
    return model
