"""Small connected regions of a graph. A model's errors on neighbouring nodes go together."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor

from graphgym_ext.data.corpus import Corpus

_LARGEST_MEAN, _ENOUGH = 16, 100
_known: WeakKeyDictionary[Corpus, Tensor] = WeakKeyDictionary()


def regions(corpus: Corpus) -> Tensor:
    """Numbers each node's region: the nodes that are nearest to one of some random centres.

    Regions average up to 16 nodes, but fewer where that would leave under 100 of them.
    """
    if corpus not in _known:
        _known[corpus] = _divide(corpus.data.edge_index, corpus.num_nodes)
    return _known[corpus]


def _divide(edge_index: Tensor, count: int) -> Tensor:
    size = min(_LARGEST_MEAN, max(1, count // _ENOUGH))
    ends = edge_index.numpy().astype(np.int32)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count)).tocsr()
    _, component = csgraph.connected_components(graph, directed=False)
    centres = np.random.default_rng(0).permutation(count)[: count // size]
    centres = centres[np.bincount(component)[component[centres]] > size]
    distance, _, centre = csgraph.dijkstra(
        graph, False, centres, return_predecessors=True, unweighted=True, min_only=True
    )
    owner = np.where(centre < 0, count + component, centre)
    # A hub would put much of the graph in one region.
    order = np.lexsort((distance, owner))
    place = np.arange(count) - np.searchsorted(owner[order], owner[order])
    return torch.from_numpy(np.cumsum(place % (3 * size) == 0)[order.argsort()] - 1)
