"""Keeping padding out of batch statistics and logged means."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module
from torch.nn.utils.rnn import pad_sequence

from graphgym_ext.ops.norm import masked_batch_norm
from graphgym_ext.train.spec import UnsafeError

# Row count -> which rows are real. A padded batch has distinct node, edge and graph counts.
_masks: dict[int, Tensor] = {}


def as_weights(real: Tensor) -> Tensor:
    """Turns a boolean mask into ones and zeros of the precision that models are built in."""
    return real.to(torch.get_default_dtype())


@contextmanager
def real_rows(masks: list[Tensor]) -> Iterator[None]:
    """Declares the masks of the batch that is about to be processed."""
    _masks.update({len(mask): mask for mask in masks})
    try:
        yield
    finally:
        _masks.clear()


def real_mean(values: Tensor) -> Tensor:
    """Returns a scalar as it is, or the mean of one value for each node, edge or graph."""
    if values.dim() == 0 or not _masks:
        return values.mean()
    mask = mask_of(values)
    return (torch.where(mask > 0, values, 0)).sum() / mask.sum()


class MaskedBatchNorm(BatchNorm1d):
    """A ``BatchNorm1d`` whose statistics leave out padding rows."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and _masks):
            return super().forward(input)
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None and self.momentum is not None
        mask = mask_of(input)
        out, mean, variance = masked_batch_norm(input, mask, self.weight, self.bias, self.eps)
        count = mask.sum()
        unbiased = variance * (count / (count - 1))
        self.running_mean.mul_(1 - self.momentum).add_(mean, alpha=self.momentum)
        self.running_var.mul_(1 - self.momentum).add_(unbiased, alpha=self.momentum)
        self.num_batches_tracked.add_(1)
        return out


def mask_batch_norms(model: Module) -> None:
    """Makes each ``BatchNorm1d`` of the model respect padding."""
    for module in model.modules():
        if type(module) is BatchNorm1d:
            if not (module.affine and module.track_running_stats and module.momentum is not None):
                raise UnsafeError("a BatchNorm without weights or momentum cannot ignore padding")
            module.__class__ = MaskedBatchNorm


def mask_of(values: Tensor) -> Tensor:
    """Tells which of these rows are real."""
    if not _masks:
        return values.new_ones(len(values))
    if len(values) not in _masks or values.dim() > 2:
        raise UnsafeError("the model averages over rows that are not nodes, edges or graphs")
    return _masks[len(values)]


def pad_rows(indices: list[Tensor], fill: int = 0) -> tuple[Tensor, Tensor]:
    """Stacks each run's indices, and tells the real ones from those that fill up shorter rows."""
    stacked = pad_sequence(indices, batch_first=True, padding_value=fill)
    lengths = torch.tensor([len(index) for index in indices]).unsqueeze(1)
    return stacked, torch.arange(stacked.size(1)) < lengths


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """Takes each run's rows ``[R, n]`` from its values, ``[R, N]`` or ``[R, N, T]``."""
    if values.dim() == 2:
        return values.gather(1, index)
    return values.gather(1, index.unsqueeze(2).expand(-1, -1, values.size(2)))
