"""The fused kernels, each with what it computes in plain PyTorch, and a sample to check it on.

Every tensor starts with an axis of ``R`` runs. Samples have two, and awkward sizes.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from graphgym_ext.ops.fused import Sample, kernel

_MOST = 2**31


def _matrices(size: int) -> list[Tensor]:
    """Returns compressed rows with a hub and an empty row, and those of the transpose."""
    dense = randn(size, size) * (torch.rand(size, size) < 0.3) / size**0.5
    dense[0], dense[1] = 0.1, 0
    parts = []
    for matrix in (dense, dense.T):
        row, col = matrix.nonzero().T
        parts += [torch.searchsorted(row.contiguous(), torch.arange(size)), col, matrix[row, col]]
    return [part.expand(2, -1) for part in parts]


def _times(matrix: Sequence[Tensor], x: Tensor) -> Tensor:
    runs = zip(x, *matrix, strict=True)
    return torch.stack(
        [F.embedding_bag(c, rows, s, mode="sum", per_sample_weights=v) for rows, s, c, v in runs]
    )


@kernel(lambda: ([randn(2, 9, 5), *_matrices(9)], []), inputs=1)
def sparse_product(x: Tensor, *matrices: Tensor) -> list[Tensor]:
    """``matrices`` are the starts, columns and values of a matrix's rows, then of its transpose."""
    return [_times(matrices[:3], x)]


@kernel(lambda: ([randn(2, 4, 3), randn(2, 2, 22), *_matrices(8)], [3, 4, 2, 1]), inputs=2)
def deep_hops(x: Tensor, weights: Tensor, *rest: Tensor) -> list[Tensor]:
    """Fuses the hops of ``[R, N, C]`` logits on B graphs, which lie along one matrix's diagonal.

    ``weights`` is ``[R, B, P]``: each graph's flat matrices. The numbers are the layers' widths.
    """
    graphs, widths = weights.size(1), list(map(int, rest[6:]))
    hops = [x.repeat(1, graphs, 1)]
    while len(hops) < widths[0]:
        hops.append(_times(rest[:3], hops[-1]))
    stack = torch.stack(hops, 1)
    out = stack.reshape(len(x), widths[0], graphs, -1).transpose(1, 2)
    layers = weights.split([a * b for a, b in pairwise(widths)], 2)
    for depth, (layer, width) in enumerate(zip(layers, widths, strict=False)):
        out = layer.unflatten(2, (-1, width)) @ (out.relu() if depth else out)
    return [out.reshape(len(x), graphs, *x.shape[1:]), stack]


def _adam_sample() -> Sample:
    state = [randn(2, 37), randn(2, 37), randn(2, 37), torch.rand(2, 37)]
    return [*state, torch.rand(2), torch.rand(2), torch.tensor([1.0, 9.0])], [0.9, 0.999, 1e-8, 0]


@kernel(_adam_sample, outputs=0)
def adam(
    params: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    rate: Tensor,
    decay: Tensor,
    step: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    decoupled: float,
) -> list[Tensor]:
    """Changes ``params``, ``mean`` and ``square`` in place."""
    rate, decay, step = rate[:, None], decay[:, None], step[:, None].double()
    grad = grad if decoupled else grad + decay * params
    params *= 1 - decoupled * rate * decay
    mean.lerp_(grad, 1 - beta1)
    square.lerp_(grad * grad, 1 - beta2)
    params -= rate * mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + eps)
    return []


def _stream(count: int) -> list[Tensor]:
    table = torch.randint(-_MOST, _MOST, (count,), dtype=torch.int32).expand(2, -1)
    key = torch.tensor([12345, -987654321], dtype=torch.int32)
    return [table, key, torch.tensor([0.0, -_MOST / 2]), torch.tensor([2, 4 / 3])]


@kernel(lambda: ([randn(2, 7, 5), *_stream(35)], []), inputs=1)
def dropout(
    x: Tensor, table: Tensor, key: Tensor, threshold: Tensor, scale: Tensor
) -> list[Tensor]:
    """``train.dropout`` describes the stream. All runs have one table."""
    kept = (table * key[:, None]).float() > threshold[:, None]
    return [x * (kept * scale[:, None]).view(x.shape)]


def _norm_sample() -> Sample:
    mask = (torch.arange(70) < torch.tensor([[70], [31]])).float()
    running = [randn(2, 5), torch.rand(2, 5)]
    return [randn(2, 70, 5) + 9, randn(2, 5), randn(2, 5), mask, *running, *_stream(350)], [
        1e-5,
        0.1,
        1,
    ]


@kernel(_norm_sample, inputs=3)
def norm_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor,
    means: Tensor,
    variances: Tensor,
    table: Tensor,
    key: Tensor,
    threshold: Tensor,
    scale: Tensor,
    eps: float,
    momentum: float,
    drop: float,
) -> list[Tensor]:
    """Updates ``means`` and ``variances`` in place. Rows outside ``mask`` pass no gradient."""
    real, count = mask[..., None], mask.sum(1, keepdim=True)
    mean = (x * real).sum(1) / count
    centred = (x - mean[:, None]) * real
    variance = centred.square().sum(1) / count
    means.lerp_(mean.detach(), momentum)
    variances.lerp_(variance.detach() * count / (count - 1), momentum)
    inverse = (variance + eps).rsqrt()
    out = centred * (inverse * weight)[:, None] + bias[:, None]
    out = out.where(real > 0, out.detach())
    out = dropout.reference(out, table, key, threshold, scale)[0] if drop else out
    return [out.relu(), torch.stack([mean, inverse], 1)]


def _members(ptr: Tensor, nodes: int) -> Tensor:
    """Returns ``[R, G, N]``: whether each node lies in each graph."""
    node = torch.arange(nodes)
    return (ptr[:, :-1, None] <= node) & (node < ptr[:, 1:, None])


def _graphs() -> Tensor:
    return torch.tensor([[0, 37, 37, 40], [0, 1, 20, 40]])


def _pool_sample() -> Sample:
    x = randn(2, 40, 6)
    x[0, 3] = 0
    return [x, randn(2, 5, 6), _graphs()], [0.1, 0.3, 3]


@kernel(_pool_sample, inputs=2, outputs=3)
def sinkhorn_pool(
    x: Tensor, prototypes: Tensor, ptr: Tensor, temperature: float, tau: float, rounds: float
) -> list[Tensor]:
    """Returns the assignment, each unit's mass, the pooled units, and each round's log masses."""
    member = _members(ptr, x.size(1))
    unit_x, targets = (F.normalize(t, dim=2) * t.any(2, keepdim=True) for t in (x, prototypes))
    scores, logs = (
        unit_x @ targets.mT / temperature,
        [x.new_zeros(*member.shape[:2], 0, targets.size(1))],
    )
    for _ in range(int(rounds)):
        scores = scores.log_softmax(2)
        log_mass = scores[:, None].where(member[..., None], -1e30).logsumexp(2)
        logs.append(log_mass.where(member.any(2, keepdim=True), 0)[:, :, None])
        scores = scores - tau * member.to(x.dtype).mT @ logs[-1][:, :, 0]
    s = scores.softmax(2)
    by_graph = s[:, None] * member[..., None]
    return [s, by_graph.sum(2), by_graph.mT @ x[:, None], torch.cat(logs, 2)]


@kernel(lambda: ([torch.rand(2, 40, 5), randn(2, 3, 5, 6), _graphs()], []), inputs=2)
def lift(s: Tensor, z: Tensor, ptr: Tensor) -> list[Tensor]:
    """Each graph's ``S Z``, for ``[R, N, K]`` shares of ``[R, G, K, F]`` units."""
    return [((s[:, None] * _members(ptr, s.size(1))[..., None]) @ z).sum(1)]


@kernel(lambda: ([randn(2, 2, 5, 18)], [2]), inputs=1)
def unit_attention(qkv: Tensor, heads: float) -> list[Tensor]:
    """Attends within each graph of ``[R, G, K, 3F]`` queries, keys and values."""
    query, key, value = qkv.unflatten(3, (3, int(heads), -1)).permute(3, 0, 1, 4, 2, 5)
    weight = (query @ key.mT * query.size(-1) ** -0.5).softmax(-1)
    return [(weight @ value).transpose(2, 3).flatten(3)]


@kernel(lambda: ([randn(2, 19, 6), randn(2, 19, 6), randn(2, 6), randn(2, 6)], [1e-5]), inputs=4)
def add_norm(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    return [F.layer_norm(x + y, x.shape[2:], eps=eps) * weight[:, None] + bias[:, None]]
