"""Message-passing layers as GraphGPS, LRGB and "Can Classic GNNs Be Strong Baselines for
Graph-level Tasks?" (Luo et al.) stack them, and the virtual node of Southern et al."""

from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Identity, Linear, Module, ModuleList, ReLU, Sequential

from graphgym_ext.nn.blocks import GCN, Activation, edge_messages, perceptron
from graphgym_ext.nn.graphs import Graphs
from graphgym_ext.nn.rivals.gated_gcn import GatedGCNConv


class EdgeGCN(GCN):
    """GCN+'s convolution, which has neither degree normalisation nor a self term."""

    def forward(self, graphs: Graphs) -> Tensor:
        return edge_messages(self.lin(graphs.x), graphs.edge_index, graphs.edge_attr) + self.bias


class GIN(Module):
    """GIN-0 or, with ``edges``, GINE."""

    def __init__(self, channels: int, edges: bool, act: Activation = ReLU) -> None:
        super().__init__()
        self.edges, self.mlp = edges, perceptron([channels] * 3, act=act)

    def forward(self, graphs: Graphs) -> Tensor:
        x = graphs.x
        if self.edges:
            return self.mlp(x + edge_messages(x, graphs.edge_index, graphs.edge_attr))
        return self.mlp(x + graphs.matrix() @ x)


class FeedForward(Module):
    """``norm(x + MLP(x))``, through twice the width."""

    def __init__(self, channels: int, dropout: float, act: Activation, norm: bool = True) -> None:
        super().__init__()
        self.mlp = perceptron([channels, 2 * channels, channels], dropout, act)
        self.dropout, self.norm = Dropout(dropout), BatchNorm1d(channels) if norm else Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.mlp(x)))


class Block(Module):
    """A convolution, then ``after``, dropout, any residual and any ``finish``."""

    def __init__(
        self,
        conv: Module,
        after: list[Module],
        dropout: float,
        residual: bool = True,
        finish: Module | None = None,
    ) -> None:
        super().__init__()
        self.conv, self.after = conv, Sequential(*after, Dropout(dropout))
        self.residual, self.finish = residual, finish or Identity()

    def forward(self, graphs: Graphs) -> Graphs:
        x, edge_attr = graphs.x, graphs.edge_attr
        if isinstance(self.conv, GatedGCNConv):
            out, edge_attr = self.conv(x, graphs.edge_index, edge_attr)
        else:
            out = self.conv(graphs)
        out = self.after(out)
        return graphs._replace(
            x=self.finish(x + out if self.residual else out), edge_attr=edge_attr
        )


KINDS = ("gcnconv", "gcn", "gcne", "gineconv", "gine", "gatedgcnconv", "gatedgcn")


def classic_block(
    kind: str, channels: int, dropout: float, residual: bool, ffn: bool, act: Activation
) -> Block:
    """``kind`` is a layer's name in those projects. GINE and GatedGCN keep ReLU, as there."""
    conv: Module
    if kind.startswith("gine"):
        conv, after = GIN(channels, edges=True), list[Module]([ReLU()])
    elif kind.startswith("gated"):
        conv = GatedGCNConv(channels, channels, dropout, residual)
        after = [BatchNorm1d(channels), ReLU()]
    else:
        conv = (EdgeGCN if kind == "gcne" else GCN)(channels, channels)
        after = [act()] if kind == "gcnconv" else [BatchNorm1d(channels), act()]
    finish = Sequential(BatchNorm1d(channels), FeedForward(channels, dropout, act)) if ffn else None
    return Block(conv, after, dropout, residual, finish)


class VirtualNodeAfter(Module):
    """A reconstruction of VN_G: after each layer, a node gets a linear map of its graph's mean."""

    def __init__(self, channels: int, layers: list[Module]) -> None:
        super().__init__()
        self.layers = ModuleList(layers)
        self.answers = ModuleList(Linear(channels, channels, bias=False) for _ in layers)

    def forward(self, graphs: Graphs) -> Graphs:
        for layer, answer in zip(self.layers, self.answers, strict=True):
            graphs = layer(graphs)
            graphs = graphs._replace(
                x=graphs.x + answer(graphs.mean()).index_select(0, graphs.batch)
            )
        return graphs
