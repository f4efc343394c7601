"""The graph of units that an assignment induces, and clustering losses on it.

``s`` is a chunked assignment, as in ``chunks``. Each loss has one value a graph, and stays finite
on graphs with no edges or no nodes.
"""

import math

import torch
from torch import Tensor

from graphgym_ext.ops.chunks import Chunks
from graphgym_ext.ops.sparse import SparseMatrix


def coarsen(s: Tensor, chunks: Chunks, adjacency: SparseMatrix) -> Tensor:
    """Each graph's :math:`S^T A S`, as ``[G, K, K]``. Entry ``(k, l)`` weighs edges from l to k."""
    return chunks.pool(s, chunks.split(adjacency @ chunks.by_node(s)).to(s.dtype))


def dmon_loss(s: Tensor, chunks: Chunks, adjacency: SparseMatrix) -> Tensor:
    """Negative modularity plus the collapse term of Tsitsulin et al., "Graph Clustering with
    Graph Neural Networks"."""
    coarse = coarsen(s, chunks, adjacency)
    coarse = coarse / coarse.sum((1, 2), keepdim=True).clamp_min(1e-6)
    modularity = _trace(coarse) - coarse.sum(2).square().sum(1)
    share = chunks.mass(s) / chunks.count.clamp_min(1)[:, None]
    return share.norm(dim=1) * math.sqrt(s.size(0)) - 1 - modularity


def mincut_loss(s: Tensor, chunks: Chunks, adjacency: SparseMatrix) -> Tensor:
    """The cut and orthogonality terms of Bianchi et al., "Spectral Clustering with Graph Neural
    Networks for Graph Pooling"."""
    k = s.size(0)
    degree = chunks.split(adjacency @ s.new_ones(adjacency.shape[1], 1))[..., 0]
    volume = chunks.mass(s * s * degree).sum(1)
    cut = _trace(coarsen(s, chunks, adjacency)) / volume.clamp_min(1e-6)
    gram = chunks.pool(s, s.permute(1, 2, 0)).flatten(1)
    gram = gram / gram.norm(dim=1, keepdim=True).clamp_min(1e-6)
    identity = torch.eye(k, dtype=s.dtype, device=s.device).flatten() / math.sqrt(k)
    return (gram - identity).norm(dim=1) - cut


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2).sum(1)
