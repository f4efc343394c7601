"""PyG's convolutions as a user would wrap them: a function from two widths to the module."""

from functools import partial

from torch import nn
from torch_geometric import nn as gnn


def mlp(dim_in: int, dim_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(dim_in, dim_out), nn.ReLU(), nn.Linear(dim_out, dim_out))


class After(nn.Module):
    """A linear map, and then a layer that keeps its width."""

    def __init__(self, make, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin, self.conv = nn.Linear(in_channels, out_channels), make(out_channels)
        self.twice = isinstance(self.conv, gnn.GCN2Conv | gnn.FAConv)  # These take x0 as well.

    def forward(self, x, edge_index):
        x = self.lin(x)
        return self.conv(x, x, edge_index) if self.twice else self.conv(x, edge_index)


def after(make):
    return lambda i, o: After(make, i, o)


CONVOLUTIONS = {
    "GCNConv": gnn.GCNConv,
    "SAGEConv": gnn.SAGEConv,
    "GATConv": gnn.GATConv,
    "GINConv": lambda i, o: gnn.GINConv(mlp(i, o)),
    "GATConv, 4 heads": lambda i, o: gnn.GATConv(i, o // 4, heads=4, dropout=0.5),
    "GATv2Conv": gnn.GATv2Conv,
    "TransformerConv": gnn.TransformerConv,
    "GraphConv": gnn.GraphConv,
    "SAGEConv, max": partial(gnn.SAGEConv, aggr="max", project=False),
    "ChebConv": partial(gnn.ChebConv, K=3),
    "TAGConv": gnn.TAGConv,
    "SGConv": partial(gnn.SGConv, K=2),
    "SSGConv": partial(gnn.SSGConv, alpha=0.1, K=4),
    "ARMAConv": gnn.ARMAConv,
    "MixHopConv": lambda i, o: gnn.MixHopConv(i, o // 2, powers=[1, 2]),
    "ClusterGCNConv": gnn.ClusterGCNConv,
    "LEConv": gnn.LEConv,
    "ResGatedGraphConv": gnn.ResGatedGraphConv,
    "FeaStConv": gnn.FeaStConv,
    "FiLMConv": gnn.FiLMConv,
    "GENConv": gnn.GENConv,
    "GeneralConv": gnn.GeneralConv,
    "EGConv": partial(gnn.EGConv, num_heads=4),
    "MFConv": gnn.MFConv,
    "SuperGATConv": gnn.SuperGATConv,
    "APPNP": after(lambda _: gnn.APPNP(K=5, alpha=0.1)),
    "GCN2Conv": after(lambda width: gnn.GCN2Conv(width, alpha=0.1)),
    "FAConv": after(gnn.FAConv),
    "AGNNConv": after(lambda _: gnn.AGNNConv()),
    "LGConv": after(lambda _: gnn.LGConv()),
    "GatedGraphConv": after(lambda width: gnn.GatedGraphConv(width, 2)),
    "EdgeConv": after(lambda width: gnn.EdgeConv(mlp(2 * width, width))),
}


class Layer(nn.Module):
    """A GraphGym layer with no annotation."""

    def __init__(self, name: str, layer_config, **_) -> None:
        super().__init__()
        self.conv = CONVOLUTIONS[name](layer_config.dim_in, layer_config.dim_out)

    def forward(self, batch):
        batch.x = self.conv(batch.x, batch.edge_index)
        return batch
