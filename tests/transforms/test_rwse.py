import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj

from graphgym_ext.errors import InputError
from graphgym_ext.transforms import RWSE, rwse


def random_graph(nodes, edges):
    generator = torch.Generator().manual_seed(nodes + edges)
    return Data(edge_index=torch.randint(nodes, (2, edges), generator=generator), num_nodes=nodes)


def dense_powers(graph, steps):
    matrix = to_dense_adj(graph.edge_index, max_num_nodes=graph.num_nodes)[0].double()
    walk = matrix / matrix.sum(1, keepdim=True).clamp(min=1)
    return torch.stack([walk.matrix_power(t + 1).diagonal() for t in range(steps)], 1).float()


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 20)), min_size=1, max_size=6))
def test_equals_dense_powers_on_odd_graphs(shapes):
    graphs = [random_graph(*shape) for shape in shapes]
    expected = torch.cat([dense_powers(graph, 4) for graph in graphs])
    torch.testing.assert_close(RWSE(4)(Batch.from_data_list(graphs)).pestat_RWSE, expected)


def test_block_size_changes_nothing(monkeypatch):
    monkeypatch.setattr(rwse, "_BLOCK", 16)
    graphs = [random_graph(n, 3 * n) for n in (150, 3, 70, 3, 2)]
    expected = torch.cat([dense_powers(graph, 5) for graph in graphs])
    torch.testing.assert_close(RWSE(5)(Batch.from_data_list(graphs)).pestat_RWSE, expected)


def test_refuses_a_graph_that_would_take_hours():
    with pytest.raises(InputError, match="limit"):
        RWSE(20)(random_graph(10**6, 10))
