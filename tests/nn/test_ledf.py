import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.graphgym.init import init_weights

from graphgym_ext.errors import InputError
from graphgym_ext.nn import LEDF
from graphgym_ext.nn.hop_fusion import FUSIONS, HopFusion
from graphgym_ext.nn.ledf import TOPOLOGIES


def problem(nodes=13, channels=5, seed=0):
    """Directed graphs with loops, repeated edges and, last, an isolated node."""
    torch.manual_seed(seed)
    logits = torch.randn(nodes, channels, dtype=torch.float64, requires_grad=True)
    return logits, *(torch.randint(max(nodes - 1, 1), (2, size * nodes)) for size in (2, 3))


def a_hat(edges, nodes, symmetric=True):
    a = torch.zeros(nodes, nodes, dtype=torch.float64)
    a[edges[0], edges[1]] = 1
    a = (torch.maximum(a, a.T) if symmetric else a).fill_diagonal_(1)
    return a / (a.sum(1, keepdim=True) * a.sum(1)).sqrt()


def reference(model, p, *graphs):
    """The paper's Algorithm 1, with dense matrices and hops as the last axis."""
    fused = []
    for name, edges, q in zip(("original", "rewired"), graphs, (model.q1, model.q2), strict=True):
        if model.topology not in ("dual", name):
            continue
        a, branch = a_hat(edges, len(p), model.symmetric), model.branches[name]
        x = torch.stack([a.matrix_power(hop) @ p for hop in range(q + 1)], dim=2)
        if model.fusion == "deep":
            for weight in branch.weights[:-1]:
                x = torch.einsum("ncq,hq->nch", x, weight).relu()
            x = torch.einsum("ncq,hq->nc", x, branch.weights[-1])
        elif model.fusion == "attention":
            x = torch.einsum("ncq,nq->nc", x, torch.einsum("ncq,c->nq", x, branch.score).softmax(1))
        else:
            middle = x[..., math.ceil(q / 2)]
            x = {"mean": x.mean(2), "max": x.amax(2), "last": x[..., q]}.get(model.fusion, middle)
        fused.append(x)
    if len(fused) == 2:
        scores = [((h @ model.gate_in.T).relu() @ model.gate_out.T).exp() for h in fused]
        fused = [score / sum(scores) * h for score, h in zip(scores, fused, strict=True)]
    return sum(fused) + model.epsilon * p


def assert_matches_reference(model, logits, *graphs):
    model = model.double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    outs = model(logits, *graphs), reference(model, logits, *graphs)
    torch.testing.assert_close(*outs)
    weights, inputs = torch.randn_like(logits), [logits, *model.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, weights) for out in outs))


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("fusion", FUSIONS)
def test_output_and_gradients_match_the_dense_equations(fusion, topology):
    model = LEDF(5, q1=3, q2=6, epsilon=0.3, fusion=fusion, topology=topology)
    assert_matches_reference(model, *problem())


def test_directed_edges_stay_directed_on_request():
    logits, *graphs = problem()
    graphs = [edges.unique(dim=1) for edges in graphs]
    assert_matches_reference(LEDF(5, 3, 4, symmetric=False), logits, *graphs)


@given(*[st.integers(low, high) for low, high in [(1, 9), (1, 4), (0, 5), (0, 5), (1, 4), (0, 99)]])
def test_any_size_matches_the_dense_equations(nodes, channels, q1, q2, depth, seed):
    assert_matches_reference(LEDF(channels, q1, q2, depth), *problem(nodes, channels, seed))


def test_widths_are_the_papers():
    model = LEDF(7, q1=15, q2=1)
    shapes = {name: [tuple(w.shape) for w in b.weights] for name, b in model.branches.items()}
    assert shapes == {"original": [(11, 16), (5, 11), (1, 5)], "rewired": [(2, 2), (2, 2), (1, 2)]}
    assert (model.gate_in.shape, model.gate_out.shape) == ((3, 7), (1, 3))
    assert repr(model) == "LEDF(7, q1=15, q2=1, fusion=deep, topology=dual)"


@pytest.mark.parametrize(("hops", "depth"), [(10, 3), (1, 3), (20, 2), (6, 1), (9, 5)])
def test_deep_fusion_starts_as_the_mean_even_after_init_weights(hops, depth):
    torch.manual_seed(0)
    fusion = HopFusion(4, hops, depth=depth).apply(init_weights)
    stack = torch.randn(200, 4) + 0.2 * torch.randn(hops + 1, 200, 4)
    assert (fusion(stack) - stack.mean(0)).norm() < 0.25 * stack.mean(0).norm()


def test_influence_finds_the_hops_that_matter():
    stack = torch.randn(5, 30, 3)
    assert HopFusion(3, 4, "middle").influence(stack).tolist() == [0, 0, 1, 0, 0]
    torch.testing.assert_close(HopFusion(3, 4, "attention").influence(stack), torch.full((5,), 0.2))
    linear = HopFusion(3, 4, depth=1)
    linear.weights[0].data = torch.tensor([[1.0, -2, 0, 0, 1]])
    torch.testing.assert_close(linear.influence(stack), torch.tensor([0.25, 0.5, 0, 0, 0.25]))


def test_graphs_are_kept_only_on_request():
    logits, first, second = problem()
    for cached in (False, True):
        model = LEDF(5, cached=cached).double()
        assert torch.equal(model(logits, first, second), model(logits, second, first)) == cached


def test_no_edges_leave_the_logits_alone():
    logits, none = torch.randn(4, 3), torch.empty(2, 0, dtype=torch.long)
    torch.testing.assert_close(LEDF(3, fusion="mean")(logits, none, none), 1.1 * logits)


def test_compiles_whole():
    logits, *graphs = problem()
    model = LEDF(5, 2, 2).double()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    outs = compiled(logits, *graphs), model(logits, *graphs)
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), logits) for out in outs))


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(fusion, dtype):
    logits, *graphs = problem()
    model = LEDF(5, fusion=fusion)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        out = model(logits.to(dtype), *graphs)
    torch.testing.assert_close(out.float(), model(logits.float(), *graphs), atol=0.05, rtol=0.05)
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LEDF(3, fusion="atention"), "Did you mean attention"),
        (lambda: LEDF(3, topology="both"), "dual, original, rewired"),
        (lambda: LEDF(3, q1=-1), "hops >= 0"),
        (lambda: LEDF(5).double()(*problem()[:2]), "DTPS makes edge_index_rewired"),
        (lambda: LEDF(3)(*problem()), r"\[nodes, 3\], got \[13, 5\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
