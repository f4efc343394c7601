import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.func import vmap
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.ops.norm import l2_normalize, masked_batch_norm
from graphgym_ext.ops.sparse import SparseMatrix, adjacency


def dense(row, col, value, shape):
    return value.new_zeros(shape).index_put((row, col), value, accumulate=True)


def assert_same_with_gradients(ours, reference, *inputs):
    inputs = [tensor.double().requires_grad_() for tensor in inputs]
    outputs = [function(*inputs) for function in (ours, reference)]
    torch.testing.assert_close(
        *((out, *torch.autograd.grad(out.sin().sum(), inputs)) for out in outputs)
    )


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 30), st.integers(1, 5))
def test_product_equals_the_dense_one(m, n, entries, width):
    torch.manual_seed(entries)
    row, col = torch.randint(m, (entries,)), torch.randint(n, (entries,))
    assert_same_with_gradients(
        lambda value, x: SparseMatrix.from_coo(row, col, value, (m, n)) @ x,
        lambda value, x: dense(row, col, value, (m, n)) @ x,
        torch.randn(entries),
        torch.randn(n, width),
    )


@pytest.mark.parametrize("dims", [(None, None, 0), (None, 0, 0), (0, 0, 0), (0, 0, None)])
def test_product_under_vmap(dims):
    torch.manual_seed(0)
    edges, value, x = torch.randint(7, (3, 2, 19)), torch.randn(3, 19), torch.randn(3, 7, 5)

    def stacked(product):
        def call(*inputs):
            inputs = (
                t if dim == 0 else t[0] for t, dim in zip((edges, *inputs), dims, strict=True)
            )
            return vmap(product, dims)(*inputs)

        return call

    assert_same_with_gradients(
        stacked(lambda edges, value, x: SparseMatrix.from_coo(*edges, value, (7, 7)) @ x),
        stacked(lambda edges, value, x: dense(*edges, value, (7, 7)) @ x),
        value,
        x,
    )


@given(st.integers(1, 9), st.integers(0, 30))
def test_gcn_normalisation_equals_pygs(nodes, edges):
    edge_index = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(edges))
    (col, row), value = gcn_norm(edge_index, num_nodes=nodes)
    ours = adjacency(edge_index, nodes, "gcn") @ torch.eye(nodes)
    torch.testing.assert_close(ours, dense(row, col, value, (nodes, nodes)))


def test_sparse_features_act_as_the_dense_ones():
    torch.manual_seed(0)
    x = (torch.rand(9, 70) * (torch.rand(9, 70) < 0.1)).double()
    sparse = SparseFeatures.if_faster(x)
    assert isinstance(sparse, SparseFeatures)
    assert SparseFeatures.if_faster(x + 1).__class__ is torch.Tensor
    for function in (F.linear, lambda x, w, b: x @ w.t() + b, lambda x, w, b: x.cos() @ w.t() * b):
        assert_same_with_gradients(
            lambda w, b, function=function: function(sparse, w, b),
            lambda w, b, function=function: function(x, w, b),
            torch.randn(4, 70),
            torch.randn(4),
        )
    dropped = F.dropout(sparse, 0.5)
    kept = dropped + 0
    assert isinstance(dropped, SparseFeatures) and 0 < kept.count_nonzero() < x.count_nonzero()
    torch.testing.assert_close(kept, 2 * x * (kept > 0))
    torch.testing.assert_close(dropped @ x.t(), kept @ x.t())


def test_norms_equal_torchs():
    torch.manual_seed(0)
    x, mask = torch.randn(9, 5), (torch.arange(9) < 6).double()
    assert_same_with_gradients(l2_normalize, F.normalize, torch.cat([x, torch.zeros(1, 5)]))
    assert_same_with_gradients(
        lambda x, weight, bias: masked_batch_norm(x, mask, weight, bias, 1e-5)[0][:6],
        lambda x, weight, bias: F.batch_norm(x[:6], None, None, weight, bias, training=True),
        *(x, torch.randn(5), torch.randn(5)),
    )
