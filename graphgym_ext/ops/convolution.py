"""Graph convolution and attention as sparse products, with no message held for each edge.

``conv`` holds parameters under PyG's names, as our backbones and GraphGym's layers do.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.ops.segment import segment_extreme
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def convolve(conv: Any, x: Tensor, graph: SparseMatrix) -> Tensor:
    return plus(graph @ conv.lin(x), conv.bias)


def attention_graph(
    edge_index: Tensor,
    num_nodes: int,
    heads: int,
    dtype: torch.dtype | None = None,
    weight: Tensor | None = None,
) -> SparseMatrix:
    """Returns the graph with one self-loop a node, as a row and column for each node and head.

    An edge's weight multiplies its attention before that is normalised.
    """
    edges = edge_index.unsqueeze(2) * heads + torch.arange(heads, device=edge_index.device)
    weight = None if weight is None else weight.unsqueeze(1).expand(-1, heads).flatten()
    return adjacency(edges.flatten(1), num_nodes * heads, "loops", dtype, weight)


def attend(conv: Any, x: Tensor, graph: SparseMatrix, dropout: Callable | None = None) -> Tensor:
    """Does what ``GATConv`` does, with its heads side by side."""
    x = conv.lin(x).unflatten(1, (conv.heads, -1))
    source, target = ((x * att).sum(2).flatten() for att in (conv.att_src, conv.att_dst))
    score = F.leaky_relu(source.gather(0, graph.col) + target.gather(0, graph.row), 0.2)
    top = segment_extreme(score.detach(), graph.row, len(target), "amax")
    weight = (score - top.gather(0, graph.row)).exp() * graph.value
    weight = weight / torch.zeros_like(top).scatter_add(0, graph.row, weight).gather(0, graph.row)
    weight = weight if dropout is None else dropout(weight)
    return plus((graph.with_values(weight) @ x.flatten(0, 1)).reshape(len(x), -1), conv.bias)
