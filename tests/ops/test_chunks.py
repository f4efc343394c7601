import torch
from hypothesis import given
from hypothesis import strategies as st

from graphgym_ext.ops.chunks import Chunks

SIZES = st.lists(st.sampled_from([0, 1, 15, 16, 17, 33, 700, 1500]), min_size=1, max_size=6)


def pool_and_lift(s, x, z, batch):
    chunks = Chunks.of(x, batch, z.size(0))
    s = chunks.split(s).permute(2, 0, 1) * chunks.mask
    return chunks.pool(s, chunks.split(x)), chunks.lift(s, z), chunks.mass(s)


def reference(s, x, z, batch):
    member = (batch == torch.arange(len(z))[:, None]).double()
    pooled = torch.einsum("gn,nk,nf->gkf", member, s, x)
    return pooled, torch.einsum("nk,nkf->nf", s, z[batch]), member @ s


def assert_same_with_gradients(found, expected, inputs):
    weights = [torch.randn_like(out) for out in expected]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


def random(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@given(sizes=SIZES.filter(sum))
def test_pool_and_lift_match_dense_products(sizes):
    torch.manual_seed(0)
    n = sum(sizes)
    batch = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(n)]
    inputs = random((n, 3), (n, 5), (len(sizes), 3, 5))
    assert_same_with_gradients(pool_and_lift(*inputs, batch), reference(*inputs, batch), inputs)


def test_stacked_runs_may_each_have_their_own_batch():
    torch.manual_seed(0)
    batches = torch.stack(
        [torch.repeat_interleave(torch.tensor(sizes)) for sizes in ([1, 39, 0], [17, 3, 20])]
    )
    inputs = random((2, 40, 3), (2, 40, 5), (2, 3, 3, 5))
    runs = [reference(*run) for run in zip(*inputs, batches, strict=True)]
    expected = tuple(torch.stack(outs) for outs in zip(*runs, strict=True))
    assert_same_with_gradients(torch.vmap(pool_and_lift)(*inputs, batches), expected, inputs)


def test_one_large_graph_does_not_pad_the_others():
    batch = torch.repeat_interleave(torch.tensor([5748] + [100] * 31))
    assert Chunks.of(batch, batch).node.numel() < 1.25 * len(batch)
