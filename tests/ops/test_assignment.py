import math

import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphgym_ext.ops import sinkhorn
from graphgym_ext.ops.assignment import collapse_diagnostics, cosine_scores


def reference(scores, batch, iterations, tau):
    out = torch.zeros_like(scores, dtype=torch.float64)
    for graph in batch.unique():
        h = scores[batch == graph].double()
        n, k = h.shape
        for _ in range(iterations):
            h = h - h.logsumexp(1, keepdim=True)
            h = h + tau * (math.log(n / k) - h.logsumexp(0, keepdim=True))
        out[batch == graph] = h.softmax(1)
    return out


@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 15, 16, 17, 63, 300]), min_size=1, max_size=5).filter(
        sum
    ),
    k=st.sampled_from([1, 3, 16]),
    iterations=st.integers(0, 4),
    tau=st.sampled_from([0.05, 0.3, 1.0]),
    temperature=st.sampled_from([0.01, 0.1]),
)
def test_values_and_gradients_match_the_definition(sizes, k, iterations, tau, temperature):
    torch.manual_seed(0)
    batch = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    scores = ((torch.rand(len(batch), k) * 2 - 1) / temperature).double().requires_grad_()
    weight = torch.randn_like(scores)
    expected = reference(scores, batch, iterations, tau)
    (expected_grad,) = torch.autograd.grad(expected, scores, weight)

    for dtype, atol in [(torch.float64, 1e-11), (torch.float32, 1e-4)]:
        out = sinkhorn(scores.to(dtype), batch, iterations, tau, num_graphs=len(sizes))
        (grad,) = torch.autograd.grad(out, scores, weight.to(dtype))
        assert out.dtype == dtype
        torch.testing.assert_close(out.double(), expected, atol=atol, rtol=0)
        torch.testing.assert_close(grad, expected_grad, atol=atol, rtol=0)


@pytest.mark.parametrize("tau", [0.3, 1.0])
def test_converges_to_the_balanced_transport_plan(tau):
    torch.manual_seed(0)
    batch = torch.repeat_interleave(torch.tensor([37, 3]))
    scores = torch.randn(40, 5, dtype=torch.float64)
    out = sinkhorn(scores, batch, iterations=400, tau=tau)
    for graph, n in enumerate([37, 3]):
        cost = -scores[batch == graph].numpy()
        plan = ot.sinkhorn(ot.unif(n), ot.unif(5), cost, reg=1.0, stopThr=1e-14)
        torch.testing.assert_close(out[batch == graph] / n, torch.from_numpy(plan))


def test_a_column_that_underflows_everywhere_is_still_revived():
    scores = torch.tensor([[100.0, -100.0]] * 6, requires_grad=True)
    out = sinkhorn(scores, iterations=1, tau=1.0)
    out[:, 0].square().sum().backward()
    torch.testing.assert_close(out, torch.full((6, 2), 0.5))
    assert scores.grad.isfinite().all()


def test_a_nan_stays_in_its_graph():
    batch = torch.repeat_interleave(torch.tensor([3, 5, 4]))
    for graph in range(3):
        scores = torch.ones(12, 4).masked_fill((batch == graph)[:, None], math.nan)
        assert torch.equal(sinkhorn(scores, batch).isnan().any(1), batch == graph)


def test_half_precision_scores_are_balanced_in_float32():
    scores = (torch.randn(50, 8) * 10).bfloat16()
    with torch.autocast("cpu"):
        assert torch.equal(sinkhorn(scores), sinkhorn(scores.float()))


@pytest.mark.parametrize(
    "kwargs", [{"tau": 1.5}, {"iterations": -1}, {"batch": torch.zeros(2, dtype=torch.long)}]
)
def test_bad_arguments_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        sinkhorn(torch.zeros(3, 2), **kwargs)


def test_cosine_of_a_zero_row_is_zero_with_no_gradient():
    torch.manual_seed(0)
    x, prototypes = torch.randn(1, 4, 6), torch.randn(3, 6)
    x[0, 2] = 0
    x.requires_grad_()
    scores = cosine_scores(x, prototypes, 0.01)
    scores.sum().backward()
    expected = torch.cosine_similarity(prototypes[:, None], x, dim=2) / 0.01
    torch.testing.assert_close(scores[:, 0], expected, atol=1e-4, rtol=0)
    assert not x.grad[0, 2].any()
    assert x.grad[0, 1].all()


def test_diagnostics_of_even_collapsed_and_empty_graphs():
    mass = torch.tensor([[2.0, 2, 2, 2], [9, 0, 0, 0], [3, 3, 0, 0], [0, 0, 0, 0]])
    found = collapse_diagnostics(mass)
    assert found["empty"].tolist() == [0, 0.75, 0.5, 1]
    assert found["entropy"].tolist() == pytest.approx([1, 0, 0.5, 0])
    assert found["max_mass"].tolist() == [0.25, 1, 0.5, 0]
