"""Soft assignment of each graph's nodes to shared prototypes. Shapes are as in ``chunks``."""

import math

import torch
from torch import Tensor

from graphgym_ext.ops.chunks import Chunks


def sinkhorn(
    scores: Tensor,
    batch: Tensor | None = None,
    iterations: int = 3,
    tau: float = 0.3,
    num_graphs: int | None = None,
) -> Tensor:
    r"""The relaxed Sinkhorn assignment of "ADC-GNN: Adaptive Dual-level Collaborative Graph
    Neural Networks for Graph Classification", for each graph alone.

    From :math:`H` = ``scores``, it repeats

    .. math::
        H_{ik} \leftarrow H_{ik} - \log \sum_l e^{H_{il}}, \qquad
        H_{ik} \leftarrow H_{ik} + \tau \left(\log \frac{N}{K} - \log \sum_j e^{H_{jk}}\right)

    and returns the softmax of each row, in at least single precision.

    Args:
        scores: Cosine similarities over the temperature, of shape ``[N, K]``.
        batch: The graph of each node. (default: one graph)
        iterations: The number of rounds. With none, this is a softmax. (default: ``3``)
        tau: The strength :math:`\tau \in [0, 1]` of the balancing. (default: ``0.3``)
        num_graphs: The number of graphs. Giving it saves a read from the device.
    """
    check_sinkhorn(iterations, tau)
    if scores.dim() != 2:
        raise ValueError(f"Expected scores of shape [nodes, prototypes], got {list(scores.shape)}")
    chunks = Chunks.of(scores, batch, num_graphs)
    scores = chunks.split(at_least_float32(scores)).permute(2, 0, 1).contiguous()
    return chunks.by_node(balance(scores, chunks, iterations, tau))


def check_sinkhorn(iterations: int, tau: float) -> None:
    if iterations < 0:
        raise ValueError(f"'iterations' must not be negative, got {iterations}")
    if not 0 <= tau <= 1:
        raise ValueError(f"'tau' must lie in [0, 1], got {tau}")


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def balance(scores: Tensor, chunks: Chunks, iterations: int, tau: float) -> Tensor:
    """:func:`sinkhorn` on chunked scores ``[K, M, C]``. The result is zero on padding."""
    mask = chunks.mask.to(scores.dtype)
    graph = chunks.graph.expand(scores.size(0), -1)
    zeros = scores.new_zeros(scores.size(0), chunks.count.size(0))
    for step in range(iterations):
        scores = scores.log_softmax(0)
        if step == 0:
            # At a low temperature a whole column underflows, so it is summed around its peak.
            peak = zeros.scatter_reduce(
                1, graph, scores.detach().amax(2), "amax", include_self=False
            ).gather(1, graph)
        mass = ((scores - peak[..., None]).exp() * mask).sum(2)
        log_mass = zeros.scatter_add(1, graph, mass).gather(1, graph).log() + peak
        # The target log(N / K) is the same along a row, so the next softmax would remove it.
        scores = scores + (-tau * log_mass)[..., None]
        # The next log mass lies within log(N K) of this, which is near enough to sum around.
        peak = (1 - tau) * log_mass.detach()
    return scores.softmax(0) * mask


def cosine_scores(x: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Cosines over the temperature, ``[K, M, C]``, of chunked features and ``[K, F]`` prototypes.

    A zero row scores zero and passes no gradient.
    """
    prototypes = prototypes * (_inverse_norm(prototypes) / temperature)[:, None]
    return (prototypes @ x.flatten(0, 1).T).unflatten(1, x.shape[:2]) * _inverse_norm(x)


def _inverse_norm(x: Tensor) -> Tensor:
    squares = (x * x).sum(-1)
    return squares.masked_fill(squares < 1e-20, math.inf).rsqrt()


def collapse_diagnostics(mass: Tensor) -> dict[str, Tensor]:
    """Tells how evenly each graph uses the prototypes, from their masses ``[G, K]``.

    With :math:`m` the masses as shares: ``empty`` is the fraction of prototypes with
    :math:`m_k < 0.1 / K`, ``entropy`` is that of :math:`m` over :math:`\\log K`, and ``max_mass``
    is the largest share.
    """
    k = mass.size(1)
    share = mass / mass.sum(1, keepdim=True).clamp_min(1e-12)
    return {
        "empty": (share < 0.1 / k).to(mass.dtype).mean(1),
        "entropy": torch.special.entr(share).sum(1) / math.log(max(k, 2)),
        "max_mass": share.amax(1),
    }
