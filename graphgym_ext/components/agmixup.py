"""``agmixup.enable``: AGMixup's extra loss, around any network."""

import copy

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg
from torch_geometric.nn import Linear
from yacs.config import CfgNode

from graphgym_ext.components.ledf import EDGES
from graphgym_ext.data.corpus import edge_keys
from graphgym_ext.errors import InputError
from graphgym_ext.nn.agmixup import Subgraphs, mixing_ratio, mixup_loss
from graphgym_ext.plugin import context
from graphgym_ext.plugin.keys import STOCK_RULES, Key, declare, rule
from graphgym_ext.plugin.registry import WRAPPERS

declare(
    Key("agmixup.enable", False, "Train with AGMixup's loss too. Stock scripts cannot."),
    Key(
        "agmixup.weight",
        1.0,
        "Weight of that loss: the paper's mu.",
        low=0,
        search="loguniform(0.1,3)",
    ),
    Key("agmixup.hops", 2, "Radius of the subgraphs that are mixed.", low=0, high=100),
    Key(
        "agmixup.beta",
        2.0,
        "How far uncertainty moves the mixing ratio.",
        low=0,
        search=(0.5, 1.0, 2.0),
    ),
    Key(
        "agmixup.gamma",
        3.0,
        "How fast the mixing ratio falls with distance.",
        low=0,
        search=(0.5, 1.5, 3.0),
    ),
)


@rule
def _needs_classes_and_real_features(config: CfgNode) -> None:
    dataset = config.dataset
    if config.agmixup.enable and (
        dataset.task != "node" or dataset.task_type != "classification" or dataset.node_encoder
    ):
        raise InputError(
            "agmixup.enable needs dataset.task: node, dataset.task_type: classification and "
            "dataset.node_encoder: False."
        )


@STOCK_RULES.append
def _needs_our_loop(config: CfgNode) -> None:
    if config.agmixup.enable:
        raise InputError("agmixup.enable needs graphgym-ext's commands, not GraphGym's own loop.")


class AGMixup(Module):
    """Runs a network as usual and, in training, once more on mixed subgraphs."""

    plain_only = "AGMixup builds new graphs in every epoch"
    limits_graph_size = True

    def __init__(self, network: Module) -> None:
        super().__init__()
        self.network = network
        self.settings = cfg.agmixup.clone()
        self.subgraphs: Subgraphs | None = None

    def forward(self, batch: Data) -> tuple[Tensor, Tensor]:
        if not (self.training and context.has_channel(batch)):
            return self.network(batch)
        raw, settings = copy.copy(batch), self.settings
        centres = raw.train_mask.nonzero().flatten()
        if self.subgraphs is None or not torch.equal(self.subgraphs.centres, centres):
            graphs = {name: raw[name] for name in EDGES.values() if name in raw}
            self.subgraphs = Subgraphs(centres, raw.x, graphs, settings.hops)
        subgraphs = self.subgraphs

        batch.split = None  # The ratios need every node's prediction.
        pred, y, embedding = self._embed(batch)
        partner = torch.randperm(len(centres)).to(centres.device)
        probability = _class_logits(pred.detach()).softmax(1)
        means = subgraphs.mean @ embedding, subgraphs.mean @ probability
        ratio = mixing_ratio(*means, partner, settings.beta, settings.gamma)

        x = subgraphs.mix_features(raw.x, partner, ratio)
        mixed = Data(x=x, batch=centres.new_zeros(len(x)), **subgraphs.mix_edges(partner))
        for key in edge_keys(raw):
            mixed[key] = raw[key][subgraphs.edge_ids]
        logits = _class_logits(self.network(mixed)[0][: len(centres)])
        loss = mixup_loss(logits, y[centres].long().flatten(), partner, ratio)
        context.add_loss(batch, settings.weight * loss)
        context.log_value(batch, "mixup_ratio", ratio.mean())
        return pred, y

    def _embed(self, batch: Data) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the network, and also returns the input of the last linear layer that it calls."""
        inputs = [batch.x]
        hooks = [
            module.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
            for module in self.network.modules()
            if isinstance(module, Linear | torch.nn.Linear)
        ]
        try:
            pred, y = self.network(batch)
        finally:
            for hook in hooks:
                hook.remove()
        return pred, y, inputs[-1].detach()


def _class_logits(pred: Tensor) -> Tensor:
    """Gives GraphGym's single logit of two classes its zero partner."""
    pred = pred.reshape(len(pred), -1)
    return torch.nn.functional.pad(pred, (1, 0)) if pred.size(1) == 1 else pred


WRAPPERS.append(lambda network: AGMixup(network) if cfg.agmixup.enable else network)
