"""A replay against the step that it was recorded from, on other inputs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from graphgym_ext.nn import LEDF
from graphgym_ext.ops.norm import l2_normalize
from graphgym_ext.ops.sparse import adjacency
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train import tape
from graphgym_ext.train.capture import Captures
from graphgym_ext.train.padding import gather_rows
from graphgym_ext.train.tape import Tapes, kernels, pruning


def replays(step, *changing):
    tapes = Tapes()
    tapes.expect_changes(changing)
    fast, exactly, _ = tapes.record(step)
    return fast, exactly()


@pytest.fixture
def calls(monkeypatch):
    """The calls of the first replay that is put together."""
    found, assemble = [], tape.assemble

    def watched(calls, *rest):
        found.extend([] if found else calls)
        return assemble(calls, *rest)

    monkeypatch.setattr(tape, "assemble", watched)
    return found


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
@pytest.mark.parametrize(("rows", "width"), [(5, 65), (1301, 65), (1301, 3)])
def test_a_tape_repeats_outputs_gradients_and_side_effects(rows, width, onednn, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN_IS_FASTER", onednn)
    torch.manual_seed(0)
    x, count, nn = torch.randn(rows, 63), torch.zeros(1), torch.nn
    model = nn.Sequential(nn.Linear(63, 61), nn.BatchNorm1d(61), nn.Tanh(), nn.Linear(61, width))
    for value in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        value.data.uniform_(0.5, 2)

    def step():
        count.add_(1)
        out = model.eval()(x)
        grads = torch.autograd.grad(out.square().sum(1).mean(), list(model.parameters()))
        return torch.cat([tensor.flatten() for tensor in (out.detach(), *grads)])

    fast, exact = replays(step, x, *model.parameters())
    x.normal_()
    expected = step()
    assert torch.equal(exact(), expected)
    torch.testing.assert_close(fast(), expected, atol=1e-4, rtol=1e-4)
    assert count == 4


@pytest.mark.parametrize(("low", "high"), [(0, 7), (0, 2**16), (0, 2**16 + 900), (-3, 50)])
def test_a_tape_sorts_as_torch_does(low, high):
    torch.manual_seed(0)
    keys = torch.randint(7, (5003,))
    fast, _ = replays(lambda: torch.stack(keys.sort(stable=True)), keys)
    keys.random_(low, high)
    assert torch.equal(fast(), torch.stack(keys.sort(stable=True)))


def edit_a_part(a, b):
    a[1:, 0] = b[0, 1:]
    return a


def edit_through_a_view(a, b):
    a.T.mul_(b)
    return a


MOVES = [
    lambda a, b: a + b,
    lambda a, b: a * b.T,
    lambda a, b: a.add_(b.clone()),
    lambda a, b: a.sub(b[0], alpha=2),
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.relu_(),
    lambda a, b: a.T,
    lambda a, b: torch.cat([part.sigmoid_() for part in a.unsafe_chunk(2, 1)], 1),
    lambda a, b: a.clone().mul_(b.double()),
    lambda a, b: a.softmax(0).view(-1).flip(0).view(4, 4).T,
    lambda a, b: torch.zeros_like(a),
    lambda a, b: a.new_full((4, 4), 0.5),
    lambda a, b: (a > b).float() - (b <= 0.25).long(),
    lambda a, b: (a * 3).long().clamp_max(1).div(2),
    lambda a, b: (a * 3).long().div(2, rounding_mode="floor").float(),
    lambda a, b: ((a > 0) + (b > 0)).float(),
    lambda a, b: a.where(a > b, 2).clamp_min(-0.5),
    lambda a, b: a.scatter_add(0, b.argsort(0), b),
    lambda a, b: torch.cat([a, b], 1)[:, 2:6],
    lambda a, b: a.clone().index_copy_(1, b[0].argsort(), b),
    lambda a, b: edit_a_part(a, b.clone()),
    lambda a, b: edit_through_a_view(a, b.clone()),
]


@settings(max_examples=300)
@given(st.lists(st.tuples(*[st.integers(0, n) for n in (len(MOVES) - 1, 99, 99)]), max_size=14))
def test_any_mix_of_views_edits_repeats_and_constants_is_replayed(program):
    torch.manual_seed(0)
    x, fixed = torch.randn(4, 4), torch.randn(4, 4)

    def step():
        values = [x.clone(), fixed.clone()]
        for move, a, b in program:
            values.append(MOVES[move](values[a % len(values)], values[b % len(values)]))
        return torch.stack(values)

    try:
        step()
    except RuntimeError:  # Torch itself refuses this program.
        return
    fast, exact = replays(step, x)
    for _ in range(2):
        x.normal_()
        assert torch.equal(exact(), step())
        assert torch.equal(fast(), step())


def test_constants_and_repeats_are_computed_once(calls):
    x, fixed = torch.ones(3), torch.ones(3)

    def step():
        y = x + fixed.exp().sin()
        return y.cos() * y.cos()

    replays(step, x)
    assert [call.name for call in calls] == ["add", "cos", "mul"]


def test_a_constant_that_changes_after_all_is_noticed():
    total, fixed = torch.zeros(3), torch.ones(3)
    captures = Captures({"total": total}, torch.ones(1))
    for expected in (2, 8):
        captures.run("key", lambda: total.add_(2 * fixed))
        assert total.tolist() == [expected] * 3
        fixed.fill_(3)


def test_a_sparse_tensor_keeps_the_memory_of_its_parts():
    x, index = torch.ones(3), torch.tensor([[0, 1, 2], [1, 2, 0]])

    def step():
        matrix = torch.sparse_coo_tensor(index, x * 2, (3, 3), check_invariants=False)
        return torch.sparse.mm(matrix, (x + 5).view(3, 1))

    fast, _ = replays(step, x)
    x.normal_()
    torch.testing.assert_close(fast(), step())


NODES, WIDTH = 300, 6
LAYERS = {
    "gcn": lambda x, graph, w: graph @ (x @ w) + w[0],
    "sage": lambda x, graph, w: F.linear(graph @ x, w, w[0]) + x @ w.T,
    "concat": lambda x, graph, w: torch.cat([x, graph @ x], 1) @ torch.cat([w, w.T]),
    "relu": lambda x, graph, w: x.relu(),
    "sigmoid": lambda x, graph, w: x.sigmoid() + 1,
    "l2": lambda x, graph, w: l2_normalize(x + 1),
    "softmax": lambda x, graph, w: x.softmax(1),
    "over nodes": lambda x, graph, w: x.softmax(0) + x.mean(0),
    "batch norm": lambda x, graph, w: F.batch_norm(x, None, None, w[0], w[1], True),
    "flat mask": lambda x, graph, w: x * torch.arange(x.numel()).mul(w[0, 0]).sin().view(x.shape),
    "transposed": lambda x, graph, w: (w @ x.T).tanh().T,
    "edge weights": lambda x, graph, w: graph.with_values(x[:, 0].gather(0, graph.col)) @ x,
    "by edges": lambda x, graph, w: torch.zeros_like(x).scatter_add(
        0, graph.row[:, None].expand(-1, WIDTH), x.index_select(0, graph.col)
    ),
}


def few_labels(network, weights, labels, seed=0):
    """Returns a step that gives the scored outputs and all gradients."""
    torch.manual_seed(seed)
    graph = adjacency(torch.randint(NODES, (2, NODES)), NODES, "gcn")
    x, rows = torch.randn(NODES, WIDTH), torch.randint(NODES, (1, labels))

    def step():
        pred = gather_rows(network(x, graph)[None], rows)
        grads = torch.autograd.grad(pred.sin().sum(), weights)
        return torch.cat([tensor.flatten() for tensor in (pred.detach(), *grads)])

    return step


def assert_replayed(step, weights):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pruning, "LEAST_ROWS", 100)
        fast, _ = replays(step, *weights)
    for weight in weights:
        weight.data.uniform_(-0.5, 0.5)
    expected = step()
    torch.testing.assert_close(fast(), expected, rtol=1e-4, atol=1e-4 * float(expected.abs().max()))


@settings(max_examples=120)
@given(st.lists(st.sampled_from(list(LAYERS)), max_size=6), st.integers(1, 120), st.integers(0, 9))
def test_pruned_rows_change_no_output_or_gradient(names, labels, seed):
    weight = torch.full((WIDTH, WIDTH), 0.1, requires_grad=True)

    def network(x, graph):
        for name in ("gcn", *names):
            x = LAYERS[name](x, graph, weight)
        return x

    assert_replayed(few_labels(network, [weight], labels, seed), [weight])


def test_with_few_labels_no_call_takes_all_nodes(calls):
    weight = torch.ones(WIDTH, WIDTH, requires_grad=True)

    def network(x, graph):
        for name in ("gcn", "relu", "flat mask", "sage", "l2"):
            x = LAYERS[name](x, graph, weight.detach() if name == "flat mask" else weight)
        return x

    assert_replayed(few_labels(network, [weight], 5), [weight])
    sizes = [np.prod(view.shape) for call in calls for view in call.results if view]
    assert max(sizes) < NODES * WIDTH / 4


@pytest.mark.parametrize("head", ["node", "ledf"])
def test_runs_on_other_labels_train_as_they_do_plainly(head, specs, curves, float64, monkeypatch):
    """Each run takes over the steps of the one before, which were cut to that run's labels."""
    monkeypatch.setattr(pruning, "LEAST_ROWS", 10)
    pruned, run = [], tape.run_pruned
    monkeypatch.setattr(tape, "run_pruned", lambda *given: pruned.append(1) or run(*given))
    keys = {"model__type": "gcn", "gnn__batchnorm": False, "gnn__head": head, "gnn__dropout": 0.3}
    keys |= {"backbone__input_dropout": 0.3, "dataset__split": [0.1, 0.1, 0.1]}
    fast, plain = (
        list(train_runs([runs[0], runs[0], runs[1], runs[2]], "cpu"))
        for runs in (specs("nodes", 3, train__path=path, **keys) for path in ("captured", "plain"))
    )
    assert len(pruned) == 7  # The second run has the first's labels, and keeps its training step.
    torch.testing.assert_close(list(map(curves, fast)), list(map(curves, plain)))


@pytest.mark.parametrize("fusion", ["deep", "attention", "max", "mean"])
def test_ledf_fuses_only_the_scored_rows(fusion, calls):
    head, weight = LEDF(WIDTH, 8, 3, fusion=fusion), torch.ones(WIDTH, WIDTH, requires_grad=True)
    weights = [weight, *head.parameters()]
    assert_replayed(few_labels(lambda x, g: head(x @ weight, g, g), weights, 5), weights)
    if fusion == "deep":
        assert max(call.operands[1].shape[1] for call in calls if call.name == "mm") <= 5 * WIDTH
