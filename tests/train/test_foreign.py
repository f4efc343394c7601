"""Other people's layers: on a fast path with no annotation, and never with another answer."""

import itertools
import random
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from convolutions import CONVOLUTIONS, Layer
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as gnn
from torch_geometric.graphgym import cfg, register

from graphgym_ext.components.plain import adapt
from graphgym_ext.ops import native
from graphgym_ext.plugin import context
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train.tape.recorder import Recorder

# Under SGD a step is its gradient, so equal curves show equal outputs and gradients.
SGD = {"optim__optimizer": "sgd", "optim__max_epoch": 3, "gnn__layer_type": "mine"}
ALWAYS_PLAIN = {"SuperGATConv"}  # It samples edges.
PLAIN_ON_GRAPHS = {"ChebConv", "ClusterGCNConv", "MFConv"}  # Their shapes depend on the edges.
ALONE = {"GatedGraphConv", "MFConv"}  # vmap would loop over the runs.


@pytest.fixture
def both(train, curves, monkeypatch):
    """Trains a layer on the plain path and on another, compares them, and returns the record."""

    def both(layer, data, path="auto", repeats=1, compare=True, **keys):
        monkeypatch.setitem(register.layer_dict, "mine", layer)
        plain = train(data, repeats, train__path="plain", **SGD | keys)
        fast = train(data, repeats, train__path=path, **SGD | keys)
        for ours, theirs in zip(map(curves, fast), map(curves, plain), strict=True):
            if compare:
                torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-7)
        return fast[0].record

    return both


@pytest.mark.parametrize("data", ["nodes", "loopless"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_pygs_convolutions_stack_and_train_as_they_do_plainly(name, data, both, float64):
    plain = name in ALWAYS_PLAIN or (data != "nodes" and name in PLAIN_ON_GRAPHS)
    shifted = data != "nodes" and "heads" in name  # Padding moves the loops' dropout masks.
    path, runs = ("auto", 1) if plain else ("captured", 1) if name in ALONE else ("stacked", 2)
    record = both(partial(Layer, name), data, path, runs, not shifted, optim__max_epoch=2)
    assert record.path == ("plain" if plain else path), record.path_reason


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GINConv", "GATConv, 4 heads", "TAGConv"])
def test_no_message_is_held_for_each_edge_and_the_graph_is_prepared_once(name, both, monkeypatch):
    seen, call = [], Recorder.__torch_dispatch__

    def watched(self, func, types, args=(), kwargs=None):
        out = call(self, func, types, args, kwargs)
        if isinstance(out, torch.Tensor) and not func.is_view:
            seen.append((func.__name__, out.shape))
        return out

    monkeypatch.setattr(Recorder, "__torch_dispatch__", watched)
    record = both(partial(Layer, name), "nodes", compare=False, gnn__dim_inner=16)
    assert record.path == "captured" and seen
    assert [(op, s) for op, s in seen if len(s) > 1 and s[0] > 190 and s[1:].numel() > 4] == []
    assert [s for _, s in seen if s == (63, 70)] == []  # The features stay sparse.
    assert not [op for op, _ in seen if op.startswith("pow")] or name == "TAGConv"


def test_layers_that_drop_self_loops_are_plain_on_graphs_that_have_some(both, float64):
    record = both(partial(Layer, "GCNConv"), "graphs")
    assert record.path == "plain" and "reads values back" in record.path_reason


def layer(forward, init=lambda self: None, **members):
    """Returns a layer that adds `forward(self, x, batch)` to a linear map x of its input."""

    class Mine(torch.nn.Module):
        def __init__(self, layer_config, **_):
            super().__init__()
            self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)
            init(self)

        def forward(self, batch):
            x = self.lin(batch.x)
            batch.x = x + forward(self, x, batch)
            return batch

    return type("Mine", (Mine,), members)


def holding(**makers):
    def init(self):
        for name, make in makers.items():
            setattr(self, name, make())

    return init


def warm_up(self, x, batch):
    self.calls += 1
    return x.sin() * (self.calls > 15)


def in_evaluation(self, x, batch):
    self.calls += not self.training
    return x.sin() * (self.calls > 1)


def remembered(self, x, batch):
    last, self.last = self.last, x.detach().mean()
    return last


def counted_in_a_buffer(self, x, batch):
    return x.sin() if self.steps.add_(1) > 3 else 0


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Counting(Reversed):
    calls = 0

    @staticmethod
    def backward(ctx, grad):
        Counting.calls += 1
        return grad


COMPILED = torch.compile(lambda x: x.sin(), backend="eager")
COUNTS = {"calls": 0}


def in_a_global(self, x, batch):
    COUNTS["calls"] += 1
    return 0


def in_the_config(self, x, batch):
    cfg.gnn.keep_edge *= 0.9
    return x * cfg.gnn.keep_edge


def shrunk(self, x, batch):
    self.lin.bias.data.mul_(0.5)
    return 0


def counts_epochs(self, mode=True):
    self.calls += mode
    return torch.nn.Module.train(self, mode)


def with_steps(self):
    self.register_buffer("steps", torch.zeros(()))


def with_a_counting_hook(layer_config, **_):
    module, calls = register.layer_dict["linear"](layer_config), []
    module.model.register_forward_hook(lambda m, x, out: calls.append(1) or out * (len(calls) > 15))
    return module


UNSAFE = {
    "warm-up": (layer(warm_up, holding(calls=int), capture_safe=True), "Mine.calls"),
    "in evaluation": (layer(in_evaluation, holding(calls=int)), "Mine.calls"),
    "in train()": (layer(lambda s, x, b: 0, holding(calls=int), train=counts_epochs), "Mine.calls"),
    "history": (layer(remembered, holding(last=int)), "Mine.last"),
    "list": (layer(lambda s, x, b: s.log.append(1) or x / len(s.log), holding(log=list)), "state"),
    "iterator": (
        layer(lambda s, x, b: x / (1 + next(s.n)), holding(n=itertools.count)),
        "count|state",
    ),
    "global": (layer(in_a_global), "state"),
    "config": (layer(in_the_config), "state"),
    "backward": (layer(lambda s, x, b: Counting.apply(x)), "state"),
    "hidden edit": (
        layer(lambda s, x, b: x * (s.n.data.add_(1) > 15), holding(n=lambda: torch.zeros(()))),
        "state",
    ),
    "hook": (with_a_counting_hook, "state"),
    "weights": (layer(shrunk), "changes its weights"),
    "buffer": (layer(counted_in_a_buffer, with_steps), "reads values back"),
    "branch": (layer(lambda s, x, b: x if x.sum() > 0 else -x), "reads values back"),
    "tolist": (layer(lambda s, x, b: s.lin.bias.tolist()[0]), "tolist"),
    "numpy": (layer(lambda s, x, b: float(s.lin.bias.detach().numpy()[0])), "numpy"),
    "torch's random": (layer(lambda s, x, b: torch.rand(1)), "random numbers"),
    "python's random": (layer(lambda s, x, b: x * (random.random() > 0.9)), "random"),
    "numpy's random": (layer(lambda s, x, b: x * (np.random.rand() > 0.9)), "state"),
    "own generator": (
        layer(lambda s, x, b: x * s.rng.random(), holding(rng=lambda: np.random.default_rng(0))),
        "state",
    ),
    "clock": (layer(lambda s, x, b: x * (time.time() < 0)), "calls time"),
    "dropout in evaluation": (layer(lambda s, x, b: F.dropout(x)), "evaluation"),
    "compiled": (layer(lambda s, x, b: COMPILED(x)), "torch.compile"),
    "checkpoint": (
        layer(lambda s, x, b: checkpoint(F.dropout, x, 0.5, s.training, use_reentrant=False)),
        "checkpointing",
    ),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_a_layer_with_state_gets_its_plain_result_and_is_told_why(name, both):
    unsafe, reasons = UNSAFE[name]
    record = both(unsafe, "nodes", optim__max_epoch=10)
    assert record.path == "plain"
    assert any(reason in record.path_reason for reason in reasons.split("|")), record.path_reason


def gated_mixing(self, x, batch):
    return self.gate * x.mean(0).square()


@pytest.mark.parametrize(
    ("unsafe", "reason"),
    [
        (layer(gated_mixing, holding(gate=lambda: torch.nn.Parameter(torch.zeros(())))), "padding"),
        (layer(lambda s, x, b: x.sin() / len(x)), "padding"),
        (layer(lambda s, x, b: x.sin() if len(x) > 200 else 0), "branches on the size"),
    ],
)
def test_padding_never_reaches_a_users_layer_unseen(unsafe, reason, both):
    record = both(unsafe, "loopless")
    assert record.path == "plain" and reason in record.path_reason


def by_hand(self, x, batch):
    row, col = batch.edge_index
    degree = torch.zeros(len(x), device=x.device).index_add_(0, col, torch.ones(len(col)))
    out = torch.zeros_like(x)
    out.scatter_add_(0, col[:, None].expand(-1, x.size(1)), x[row] / (degree[col, None] + 1))
    out += 1
    return F.dropout(out, 0.3, self.training)


def edited_after_gathering(self, x, batch):
    y = x.sin() + 0
    sent = y[batch.edge_index[0]]
    y += 1
    return y * 0 + torch.zeros_like(x).scatter_add(
        0, batch.edge_index[1][:, None].expand_as(sent), sent
    )


def with_no_gradient(self, x, batch):
    sent = x[batch.edge_index[0]]
    with torch.no_grad():
        scale = sent.sum(1, keepdim=True).sigmoid()
    return gnn.aggr.SumAggregation()(sent * scale, batch.edge_index[1], dim_size=len(x))


def through_a_function(self, x, batch):
    sent = Reversed.apply(x[batch.edge_index[0]])
    return gnn.aggr.SumAggregation()(sent, batch.edge_index[1], dim_size=len(x))


SAFE = {
    "by hand": layer(by_hand),
    "edited after gathering": layer(edited_after_gathering),
    "no gradient": layer(with_no_gradient),
    "own backward": layer(through_a_function),
    "our operator": layer(lambda s, x, b: context.operator(b, "mean") @ x),
    "pooled": layer(lambda s, x, b: gnn.global_mean_pool(x, b.batch)[b.batch]),
    "counts in a buffer": layer(lambda s, x, b: x * s.steps.add_(s.training).cos(), with_steps),
    "constants": layer(lambda s, x, b: x * torch.tensor([0.5]) + torch.arange(x.size(1))),
}


@pytest.mark.parametrize("data", ["nodes", "loopless"])
@pytest.mark.parametrize("name", SAFE)
def test_ordinary_code_is_captured(name, data, both, float64):
    record = both(SAFE[name], data)
    assert record.path == "captured", record.path_reason


class Net(torch.nn.Module):
    def __init__(self, in_channels, hidden_channels, out_channels, dropout=0.5):
        super().__init__()
        self.first = gnn.GCNConv(in_channels, hidden_channels, cached=True)
        self.second, self.dropout = gnn.SAGEConv(hidden_channels, out_channels), dropout

    def forward(self, x, edge_index):
        x = self.first(F.dropout(x, self.dropout, self.training), edge_index).relu()
        return self.second(F.dropout(x, cfg.gnn.dropout / 2, self.training), edge_index)


def test_runs_with_other_dropout_rates_share_a_stack(specs, curves, monkeypatch, float64):
    monkeypatch.setitem(register.network_dict, "net", adapt(Net, "network_dict"))

    def losses(path):
        designs = (
            specs("nodes", model__type="net", train__path=path, gnn__dropout=p) for p in (0.2, 0.6)
        )
        runs = [replace(spec, id=str(i)) for i, [spec] in enumerate(designs)]
        results = list(train_runs(runs, "cpu"))
        losses = [curves(result)["train/loss"] for result in results]
        assert [(r.record.path, r.record.shared_device) for r in results] == [
            (path, path != "plain")
        ] * 2
        return losses

    stacked = losses("stacked")
    torch.testing.assert_close(stacked, losses("plain"))
    assert not torch.allclose(*stacked)


@pytest.mark.parametrize("make", [random.random, lambda: torch.rand(())])
def test_runs_that_differ_in_python_values_do_not_share_a_stack(make, train, monkeypatch):
    mine = layer(lambda s, x, b: x.sin() * s.factor, holding(factor=make))
    monkeypatch.setitem(register.layer_dict, "mine", mine)
    for result in train("nodes", 2, train__path="stacked", **SGD):
        assert "differ in more than their weights" in result.record.error


def test_a_random_first_pass_depends_on_the_seed_alone(both, float64):
    def drawn_once(self, x, batch):
        if self.basis is None:
            self.basis = torch.randn(x.size(1))
        return x.sin() * self.basis

    assert both(layer(drawn_once, holding(basis=lambda: None)), "nodes").path == "captured"


def test_an_interrupt_leaves_no_interpreter_behind(train, monkeypatch):
    def interrupted(self, x, batch):
        if native.CALLERS:
            raise KeyboardInterrupt
        return 0

    monkeypatch.setitem(register.layer_dict, "mine", layer(interrupted))
    with pytest.raises(KeyboardInterrupt):
        train("nodes", **SGD)
    assert not native.CALLERS and not torch.overrides.has_torch_function([torch.ones(1)])


class Classifier(torch.nn.Module):
    """A graph classifier as PyG's examples write one."""

    def __init__(self, in_channels, hidden_channels, out_channels):
        super().__init__()
        self.first = gnn.GCNConv(in_channels, hidden_channels, bias=False)
        self.norm, self.graph_norm = gnn.BatchNorm(hidden_channels), gnn.GraphNorm(hidden_channels)
        self.second = gnn.GINConv(gnn.MLP([hidden_channels] * 3), train_eps=True)
        self.out = gnn.MLP([2 * hidden_channels, hidden_channels, out_channels], dropout=0.5)

    def forward(self, x, edge_index, batch):
        x = self.norm(self.first(x, edge_index)).relu()
        x = self.graph_norm(self.second(x, edge_index), batch)
        pooled = [gnn.global_mean_pool(x, batch), gnn.global_max_pool(x, batch)]
        return self.out(torch.cat(pooled, 1)).log_softmax(1)


@pytest.mark.parametrize(
    ("model", "data"), [(Classifier, "loopless"), (gnn.GAT, "nodes"), (gnn.GraphSAGE, "loopless")]
)
def test_a_whole_model_stacks(model, data, both, monkeypatch, float64):
    monkeypatch.setitem(register.network_dict, "net", adapt(model, "network_dict"))
    keys = {"model__type": "net", "gnn__dropout": 0.3, "gnn__layer_type": "gcnconv"}
    assert both(None, data, "stacked", 2, **keys).path == "stacked"


def test_a_users_layer_is_captured_for_links(both, float64):
    keys = {"dataset__task": "link_pred"}
    assert both(partial(Layer, "GCNConv"), "nodes", **keys).path == "captured"
