"""What follows a layer in GraphGym's models, as one kernel where there is one."""

from typing import Any, cast

from torch import Tensor
from torch.nn import BatchNorm1d, ReLU, Sequential

from graphgym_ext.ops import references
from graphgym_ext.train.dropout import SeededDropout
from graphgym_ext.train.padding import MaskedBatchNorm, mask_of

_FUSED = [
    [norm, *drop, ReLU] for norm in (BatchNorm1d, MaskedBatchNorm) for drop in ([], [SeededDropout])
]


def activate(modules: Sequential, x: Tensor) -> Tensor:
    """Returns ``modules(x)``."""
    fits = x.is_cuda and modules.training and x.dim() == 2 and len(x) > 1
    if not (fits and list(map(type, modules)) in _FUSED and references.norm_relu.serves(x)):
        return modules(x)
    norm, *drop, _ = cast(Any, modules)
    norm.num_batches_tracked.add_(1)
    stream = drop[0].advance(x) if drop else [norm.num_batches_tracked] * 4
    tensors = [x, norm.weight, norm.bias, mask_of(x), norm.running_mean, norm.running_var, *stream]
    return references.norm_relu(tensors, [norm.eps, norm.momentum, len(drop)])[0]
