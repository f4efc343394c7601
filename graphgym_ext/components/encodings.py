"""Node encoders with a random-walk or Laplacian encoding beside them, under GraphGPS's names."""

from functools import partial

import torch
from torch.nn import BatchNorm1d, Dropout, Module
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.nn import Linear
from yacs.config import CfgNode

from graphgym_ext.config.tree import Config
from graphgym_ext.data.preprocess import Step
from graphgym_ext.errors import InputError
from graphgym_ext.nn.blocks import perceptron
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import TRANSFORMS, claim
from graphgym_ext.transforms import LapPE

declare(
    Key("rwse.dim", 16, "Channels of gnn.dim_inner that a +RWSE encoder fills.", low=1),
    Key("lappe.dim", 16, "Those that a +LapPE encoder fills.", low=1),
    Key("lappe.frequencies", 10, "Its lowest eigenpairs.", low=1, high=256),
    Key("lappe.layers", 3, "Layers that each eigenpair passes through.", low=1, high=100),
    Key("lappe.laplacian", "sym", "The Laplacian's normalisation.", ("none", "sym")),
)


class WithRWSE(Module):
    """A node encoder, joined with a linear map of the batch-normalised return probabilities."""

    def __init__(self, name: str, emb_dim: int) -> None:
        super().__init__()
        self.encoder = register.node_encoder_dict[name](emb_dim - cfg.rwse.dim)
        self.norm = BatchNorm1d(cfg.rwse.steps)
        self.lin = Linear(cfg.rwse.steps, cfg.rwse.dim)

    def forward(self, batch: Data) -> Data:
        batch = self.encoder(batch)
        encoding = self.lin(self.norm(batch.pestat_RWSE.to(self.lin.weight.dtype)))
        batch.x = torch.cat([batch.x, encoding], 1)
        return batch


class WithLapPE(Module):
    """A node encoder, joined with the sum of an MLP of each eigenpair. Training flips signs."""

    def __init__(self, name: str, emb_dim: int) -> None:
        super().__init__()
        dim = cfg.lappe.dim
        self.encoder = register.node_encoder_dict[name](emb_dim - dim)
        self.mlp = perceptron([2, *[2 * dim] * (cfg.lappe.layers - 1), dim])
        self.coin = Dropout(0.5)  # It gives 0 or 2, from the run's own stream on every path.

    def forward(self, batch: Data) -> Data:
        batch = self.encoder(batch)
        entry, value, real = batch.pestat_LapPE.to(batch.x.dtype).chunk(3, 2)
        if self.training:
            entry = entry * (self.coin(entry.new_ones(entry.shape[1:])) - 1)
        encoding = (self.mlp(torch.cat([entry, value], 2)).relu() * real).sum(1)
        batch.x = torch.cat([batch.x, encoding], 1)
        return batch


def _wanted(config: Config) -> list[str]:
    """Returns the encodings that the config's encoder adds, unless that is somebody else's."""
    name = config["dataset"]["node_encoder_name"]
    ours = getattr(register.node_encoder_dict.get(name), "func", None) in (WithRWSE, WithLapPE)
    parts = name.lower().split("+") if ours and config["dataset"]["node_encoder"] else []
    return [part for part in parts if part in ("lappe", "rwse")]


@TRANSFORMS.append
def _decompose(config: Config) -> Step | None:
    transform = LapPE(config["lappe"]["frequencies"], config["lappe"]["laplacian"] == "sym")
    return Step(transform, transform.attribute) if "lappe" in _wanted(config) else None


@rule
def _check_widths(config: CfgNode) -> None:
    wanted, name = _wanted(config), config.dataset.node_encoder_name
    if "rwse" in wanted and not config.rwse.steps:
        raise InputError(f"dataset.node_encoder_name: {name} needs rwse.steps above 0.")
    if config.gnn.dim_inner <= (taken := sum(config[part].dim for part in wanted)):
        keys = " plus ".join(f"{part}.dim" for part in wanted)
        raise InputError(f"gnn.dim_inner ({config.gnn.dim_inner}) must exceed {keys} ({taken}).")


for _base in ("Atom", "TypeDictNode", "LinearNode"):
    claim(register.node_encoder_dict, f"{_base}+LapPE", partial(WithLapPE, _base))
    for _name in (_base, f"{_base}+LapPE"):
        claim(register.node_encoder_dict, f"{_name}+RWSE", partial(WithRWSE, _name))
claim(register.node_encoder_dict, "LapPE", partial(WithLapPE, "LinearNode"))
claim(register.node_encoder_dict, "RWSE", partial(WithRWSE, "LinearNode"))
