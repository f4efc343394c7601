import pytest
import torch
from torch_geometric.nn import DMoNPooling, dense_mincut_pool
from torch_geometric.utils import erdos_renyi_graph, to_dense_adj, to_dense_batch

from graphgym_ext.ops.chunks import Chunks
from graphgym_ext.ops.coarsening import dmon_loss, mincut_loss
from graphgym_ext.ops.sparse import adjacency


def pyg_dmon(logits, adj, mask):
    pool = DMoNPooling(1, logits.size(-1))
    pool.mlp = torch.nn.Identity()
    *_, spectral, _, collapse = pool(logits, adj, mask)
    return spectral + collapse


def pyg_mincut(logits, adj, mask):
    return sum(dense_mincut_pool(logits, adj, logits, mask)[2:])


def losses(loss, logits, edge_index, batch, num_graphs):
    chunks = Chunks.of(logits, batch, num_graphs)
    s = chunks.split(logits.softmax(1)).permute(2, 0, 1) * chunks.mask
    return loss(s, chunks, adjacency(edge_index, len(batch), dtype=logits.dtype))


@pytest.mark.parametrize(("ours", "theirs"), [(dmon_loss, pyg_dmon), (mincut_loss, pyg_mincut)])
def test_losses_match_pyg(ours, theirs):
    torch.manual_seed(0)
    edge_index = torch.cat([erdos_renyi_graph(21, 0.3), erdos_renyi_graph(6, 0.8) + 21], 1)
    batch = torch.repeat_interleave(torch.tensor([21, 6]))
    logits = torch.randn(27, 4, dtype=torch.float64, requires_grad=True)
    dense, mask = to_dense_batch(logits, batch)
    # One graph at a time: on a batch, PyG's collapse term divides by other graphs' sizes.
    graphs = zip(dense, to_dense_adj(edge_index, batch).double(), mask, strict=True)
    expected = torch.stack([theirs(*graph) for graph in graphs])
    found = losses(ours, logits, edge_index, batch, 2)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sum(), logits) for out in (found, expected))
    )


@pytest.mark.parametrize("loss", [dmon_loss, mincut_loss])
@pytest.mark.parametrize("k", [1, 4])
def test_graphs_without_edges_or_nodes_stay_finite(loss, k):
    logits = torch.randn(4, k, requires_grad=True)
    found = losses(loss, logits, torch.tensor([[0, 1], [1, 0]]), torch.tensor([0, 0, 1, 1]), 3)
    found.sum().backward()
    assert found.isfinite().all()
    assert logits.grad.isfinite().all()
