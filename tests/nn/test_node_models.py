from dataclasses import replace

import networkx as nx
import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.utils import from_networkx

from graphgym_ext.errors import InputError
from graphgym_ext.nn import node_models as models
from graphgym_ext.nn.node_models import h2gcn

LAYERS = models.Layers(6, 8, 3)
GRAPH = nx.disjoint_union(nx.gnm_random_graph(20, 30, seed=0), nx.empty_graph(1))
EDGES = from_networkx(GRAPH).edge_index
A, EYE = torch.tensor(nx.to_numpy_array(GRAPH)), torch.eye(len(GRAPH), dtype=torch.float64)
ALL = [getattr(models, name) for name in models.__all__ if name not in ("Layers", "NodeModel")]


def normalized(a):
    scale = a.sum(1).clamp(min=1).rsqrt()
    return scale[:, None] * a * scale


def check(model, reference):
    """Compares outputs, and the gradient of every weight, at random weights."""
    torch.manual_seed(0)
    model.double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x = torch.randn(len(GRAPH), 6, dtype=torch.float64)
    outs = model(x, EDGES), reference(x)
    torch.testing.assert_close(*outs)
    weights, inputs = torch.randn_like(outs[0]), list(model.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, weights) for out in outs))


def run(conv, weights, *inputs):
    return torch.func.functional_call(conv.double(), weights, inputs, strict=True)


def gcn(ours, x):
    weights = {"lin.weight": ours.lin.weight, "bias": ours.bias}
    return run(pyg.GCNConv(*ours.lin.weight.shape[::-1]), weights, x, EDGES)


def mlp(model, x):
    return model.convs[1].lin(model.convs[0].lin(x).relu())


def test_mlp():
    model = models.MLP(LAYERS)
    check(model, lambda x: mlp(model, x))


def test_gcn():
    model = models.GCN(LAYERS)
    check(model, lambda x: gcn(model.convs[1], gcn(model.convs[0], x).relu()))


def test_gcn_with_residual_and_norms():
    model = models.GCN(replace(LAYERS, norm=torch.nn.BatchNorm1d, l2_norm=True), residual=True)

    def reference(x):
        x = model.acts[0][0](gcn(model.convs[0], x) + model.skips[0](x)).relu()
        x = x / x.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return gcn(model.convs[1], x) + model.skips[1](x)

    check(model, reference)


def test_gat():
    model = models.GAT(replace(LAYERS, act=torch.nn.ELU), heads=4)

    def gat(ours, x, width, heads):
        weights = {"lin.weight": ours.lin.weight, "bias": ours.bias}
        weights |= {"att_src": ours.att_src[None], "att_dst": ours.att_dst[None]}
        return run(pyg.GATConv(x.size(1), width, heads), weights, x, EDGES)

    check(model, lambda x: gat(model.convs[1], model.acts[0](gat(model.convs[0], x, 2, 4)), 3, 1))


def test_gin():
    model = models.GIN(LAYERS)

    def gin(ours, x):
        return ours.lin((ours.sum.lin((A + EYE) @ x) + ours.sum.bias).relu())

    check(model, lambda x: gin(model.convs[1], gin(model.convs[0], x).relu()))


def test_appnp():
    model = models.APPNP(LAYERS, steps=7, alpha=0.2)
    check(model, lambda x: pyg.APPNP(7, 0.2)(mlp(model, x), EDGES))


@pytest.mark.parametrize("steps", [0, 5])
def test_irc_is_equation_2(steps):
    model = models.IRC(LAYERS, steps)

    def reference(x):
        x = normalized(A + EYE).matrix_power(steps) @ x + 0.1 * x
        return model.convs[1].lin((model.convs[0].lin(x) + model.convs[0].bias).relu())

    check(model, reference)


@pytest.mark.parametrize(
    ("mode", "merge"),
    [
        ("mean", lambda a, b: (a + b) / 2),
        ("cat", lambda a, b: torch.hstack([a, b])),
        ("max", torch.maximum),
    ],
)
def test_jknet(mode, merge):
    model = models.JKNet(LAYERS, mode)

    def reference(x):
        first = gcn(model.convs[0], x).relu()
        return model.lin(merge(first, gcn(model.convs[1], first).relu()))

    check(model, reference)


def test_gcnii():
    model = models.GCNII(replace(LAYERS, num_layers=5), alpha=0.2, theta=0.7)

    def reference(x):
        x = start = model.lin_in(x).relu()
        for depth, ours in enumerate(model.convs, start=1):
            conv = pyg.GCN2Conv(8, 0.2, 0.7, depth)
            x = run(conv, {"weight1": ours.weight.T}, x, start, EDGES).relu()
        return model.lin_out(x)

    check(model, reference)


@pytest.mark.parametrize("dense_share", [0, 1])
def test_h2gcn(dense_share, monkeypatch):
    monkeypatch.setattr(h2gcn, "DENSE_SHARE", dense_share)
    model = models.H2GCN(LAYERS)
    distance = torch.tensor(nx.floyd_warshall_numpy(GRAPH))
    one, two = (normalized((distance == d).double()) for d in (1, 2))

    def reference(x):
        r0 = model.lin_in(x).relu()
        r1 = torch.hstack([one @ r0, two @ r0])
        return model.lin_out(torch.hstack([r0, r1, one @ r1, two @ r1]))

    check(model, reference)


def test_h2gcn_refuses_a_huge_two_hop_graph():
    star = torch.stack([torch.zeros(20_000, dtype=torch.long), torch.arange(1, 20_001)])
    with pytest.raises(InputError, match="distance two"):
        models.H2GCN(LAYERS)(torch.zeros(20_001, 6), star)


def test_ndls():
    model = models.NDLS(LAYERS, steps=12, epsilon=0.6, label_steps=4, label_epsilon=0.1)
    mass, depths = (A + EYE).sum(1), set()

    def smooth(x, steps, epsilon):
        walks = [((A + EYE) / mass[:, None]).matrix_power(k) @ x for k in range(steps)]
        limit, rows = mass @ x / mass.sum(), []
        for i in range(len(x)):
            near = [k for k in range(steps) if (walks[k][i] - limit).norm() < epsilon]
            depth = near[0] if near else steps - 1
            depths.add(depth)
            mean = sum(walks[k][i] for k in range(depth)) / depth if depth else x[i]
            rows.append(0.15 * x[i] + 0.85 * mean)
        return torch.stack(rows)

    check(model, lambda x: smooth(mlp(model, smooth(x, 12, 0.6)).log_softmax(1), 4, 0.1))
    assert len(depths) > 4 and max(depths) == 11


def test_ndls_leaves_rows_that_start_at_the_limit():
    x = torch.randn(len(GRAPH), 6)
    assert torch.equal(models.NDLS(LAYERS, epsilon=100).prepare(x, EDGES)[0], x)


@pytest.mark.parametrize("model", ALL)
@pytest.mark.parametrize("rates", [(0.5, 0.0), (0.0, 0.5), (0.0, 0.0)])
def test_each_dropout_acts_in_training(model, rates):
    model = model(replace(LAYERS, dropout=rates[0], input_dropout=rates[1]))
    x = torch.randn(len(GRAPH), 6)
    assert torch.equal(model(x, EDGES), model(x, EDGES)) == (rates == (0, 0))


@pytest.mark.parametrize("model", ALL)
def test_reset_parameters_reaches_every_weight(model):
    model = model(LAYERS)
    for parameter in model.parameters():
        parameter.data.fill_(7)
    model.reset_parameters()
    assert all(parameter.abs().max() < 7 for parameter in model.parameters())
