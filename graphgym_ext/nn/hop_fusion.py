"""Ways to merge a node's logits at several hops into one."""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ParameterList

from graphgym_ext.errors import InputError, suggest

FUSIONS = ("deep", "mean", "max", "attention", "last", "middle")


class HopFusion(Module):
    r"""The fusion operator from the "Layer Embedding Deep Fusion Graph Neural Network" paper,
    and the simpler fusions that it is compared with.

    .. math::
        \mathbf{H} = \sigma(\cdots \sigma(\mathcal{X} \times_3 \mathbf{W}_1) \cdots)
        \times_3 \mathbf{W}_K

    A bias-free ReLU network runs along the hop axis of :math:`\mathcal{X}`, for each node and
    channel. The learned fusions start as the mean of the hops.

    Args:
        channels (int): Size of each sample.
        hops (int): The last hop :math:`Q`.
        fusion (str, optional): :obj:`"deep"` for the network above; :obj:`"mean"` or
            :obj:`"max"`; :obj:`"attention"` for each node's softmax over a linear score of its
            hops; :obj:`"last"` for hop :math:`Q`; :obj:`"middle"` for hop
            :math:`\lceil Q / 2 \rceil`. (default: :obj:`"deep"`)
        depth (int, optional): The network's number of layers :math:`K`. (default: :obj:`3`)

    Shapes:
        - **input:** hops :math:`(Q + 1, |\mathcal{V}|, C)`
        - **output:** node features :math:`(|\mathcal{V}|, C)`
    """

    def __init__(self, channels: int, hops: int, fusion: str = "deep", depth: int = 3) -> None:
        super().__init__()
        if fusion not in FUSIONS:
            raise InputError(f"Unknown fusion '{fusion}'. {suggest(fusion, FUSIONS)}")
        if hops < 0 or depth < 1:
            raise InputError(f"Fusion needs hops >= 0 and depth >= 1, got {hops} and {depth}.")
        self.hops, self.fusion = hops, fusion
        # Bare parameters, because GraphGym's init_weights overwrites every torch.nn.Linear.
        if fusion == "deep":
            hidden = [max(2, round((hops + 1) * (depth - j) / depth)) for j in range(1, depth)]
            widths = pairwise([hops + 1, *hidden, 1])
            self.weights = ParameterList(torch.empty(out, size) for size, out in widths)
        elif fusion == "attention":
            self.score = Parameter(torch.empty(channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.fusion == "attention":
            self.score.zero_()
        elif self.fusion == "deep":
            # Two units carry relu(m) and relu(-m) of the mean m, so their difference is m.
            for layer, weight in enumerate(self.weights):
                bound = 0.1 / math.sqrt(weight.size(1))
                weight.uniform_(-bound, bound)
                mean = weight.new_full((self.hops + 1,), 1 / (self.hops + 1))
                if layer > 0:
                    mean = weight.new_tensor([1, -1])
                weight[0, : len(mean)] += mean
                weight[1:2, : len(mean)] -= mean

    def forward(self, stack: Tensor) -> Tensor:
        if self.fusion == "deep":
            # With hops as rows each product has long contiguous rows. With hops as the last
            # axis it would be a million rows a few numbers wide, which BLAS handles badly.
            out = stack.flatten(1)
            for layer, weight in enumerate(self.weights):
                out = weight @ (out.relu_() if layer > 0 else out)
            return out.view(stack.shape[1:])
        if self.fusion == "attention":
            return (self.attention(stack).unsqueeze(-1) * stack).sum(0)
        if self.fusion == "mean":
            return stack.mean(0)
        if self.fusion == "max":
            return stack.amax(0)
        return stack[self.hops if self.fusion == "last" else math.ceil(self.hops / 2)]

    def attention(self, stack: Tensor) -> Tensor:
        """Returns the ``[Q + 1, nodes]`` weights of the attention fusion."""
        return (self.score @ stack.flatten(0, 1).T).view(stack.shape[:2]).softmax(0)

    def influence(self, stack: Tensor) -> Tensor:
        """Returns each hop's share in the output: its mean attention weight or, for the other
        fusions, the mean size of the output's derivative with respect to it."""
        if self.fusion == "attention":
            return self.attention(stack).mean(1).detach()
        size = torch.func.grad(lambda hops: self(hops).sum())(stack).abs().mean((1, 2)).detach()
        return size / size.sum().clamp(min=torch.finfo(size.dtype).tiny)

    def extra_repr(self) -> str:
        return f"hops={self.hops}, fusion={self.fusion}"
