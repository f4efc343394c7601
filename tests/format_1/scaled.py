import torch
from torch_geometric.graphgym import cfg, register_layer

from graphgym_ext.plugin.keys import Key, declare

declare(Key("scaled.factor", 2.0, "Multiplies the output."))


@register_layer("scaled")
class Scaled(torch.nn.Module):
    def __init__(self, layer_config, **kwargs):
        super().__init__()
        self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)

    def forward(self, batch):
        batch.x = self.lin(batch.x).tanh() * cfg.scaled.factor
        return batch
