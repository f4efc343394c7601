"""Graph attention as a sparse product, with no message held for each edge."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.ops.segment import segment_extreme
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


def attention_graph(
    edge_index: Tensor, num_nodes: int, heads: int, dtype: torch.dtype | None = None
) -> SparseMatrix:
    """Returns the graph with one self-loop a node, as a row and column for each node and head."""
    edges = edge_index.unsqueeze(2) * heads + torch.arange(heads, device=edge_index.device)
    graph = adjacency(edges.flatten(1), num_nodes * heads, "gcn", dtype)
    return graph.with_values(graph.value.sign())


def attend(
    x: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    graph: SparseMatrix,
    dropout: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Aggregates ``[N, H, C]`` features as ``GATConv`` does, into ``[N, H * C]``."""
    source, target = ((x * att).sum(2).flatten() for att in (att_src, att_dst))
    score = F.leaky_relu(source.gather(0, graph.col) + target.gather(0, graph.row), 0.2)
    top = segment_extreme(score.detach(), graph.row, len(target), "amax")
    weight = (score - top.gather(0, graph.row)).exp() * graph.value
    weight = weight / torch.zeros_like(top).scatter_add(0, graph.row, weight).gather(0, graph.row)
    weight = weight if dropout is None else dropout(weight)
    return (graph.with_values(weight) @ x.flatten(0, 1)).reshape(len(x), -1)
