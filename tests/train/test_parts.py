"""The pieces of the fast paths, each against torch's or PyG's own."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, InMemoryDataset

from graphgym_ext.data.convert import from_pyg
from graphgym_ext.train.capture import Captures
from graphgym_ext.train.dropout import SeededDropout
from graphgym_ext.train.graph_store import GraphStore
from graphgym_ext.train.optimizer import StackedOptimizer
from graphgym_ext.train.spec import UnsafeError

TORCH = {"adam": torch.optim.Adam, "adamW": torch.optim.AdamW, "sgd": torch.optim.SGD}


@pytest.mark.parametrize("name", TORCH)
@pytest.mark.parametrize(("runs", "dtype"), [(3, torch.float64), (1, torch.float32)])
def test_optimizer_steps_equal_torchs(name, runs, dtype):
    torch.manual_seed(0)
    params, grads = torch.randn(runs, 11, dtype=dtype), torch.randn(6, runs, 11, dtype=dtype)
    decays = [(slice(0, 4), (0.1, 0.0, 0.3)[:runs]), (slice(4, 11), (0.0, 0.2, 0.0)[:runs])]
    clips, rates = [0.5, None, 100.0][:runs], torch.rand(6, runs, dtype=dtype) / 10
    ours = StackedOptimizer(name, params.clone(), decays, clips, 0.8)
    for grad, rate in zip(grads, rates, strict=True):
        ours.step(grad.clone(), rate)
    for run in range(runs):
        parts = [params[run, columns].clone() for columns, _ in decays]
        groups = [
            {"params": [p], "weight_decay": d[run]} for p, (_, d) in zip(parts, decays, strict=True)
        ]
        theirs = TORCH[name](groups, **({"momentum": 0.8} if name == "sgd" else {}))
        for grad, rate in zip(grads[:, run], rates[:, run], strict=True):
            for part, group, (columns, _) in zip(parts, theirs.param_groups, decays, strict=True):
                part.grad, group["lr"] = grad[columns].clone(), float(rate)
            torch.nn.utils.clip_grad_norm_(parts, clips[run] or torch.inf)
            theirs.step()
        torch.testing.assert_close(ours.params[run], torch.cat(parts))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_masks_are_unbiased_and_uncorrelated(p):
    first, second = SeededDropout(p, 12345), SeededDropout(p, -987654)
    masks = torch.stack([module(torch.ones(40_000)) for module in [first] * 20 + [second] * 20])
    assert masks.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    dropped = (masks == 0).float()
    assert (dropped.mean(1) - p).abs().max() < 0.012
    neighbours = torch.cat([dropped[:, 1:], dropped[:1, :-1]])
    assert (neighbours.corrcoef() - torch.eye(41)).abs().max() < 0.025
    # Over time each element is dropped as often as a coin would have it.
    assert float(dropped.sum(0).var()) == pytest.approx(40 * p * (1 - p), rel=0.05)


def test_dropout_ignores_later_rows_and_its_limits_hold():
    x = torch.rand(70_000, 3)
    assert torch.equal(SeededDropout(0.5, 7)(x[:10]), SeededDropout(0.5, 7)(x)[:10])
    assert SeededDropout(0.5, 7).eval()(x) is x
    assert not SeededDropout(1.0, 7)(x).any()


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9)), min_size=3, max_size=8), st.data())
def test_assembled_batches_equal_pygs(sizes, data):
    torch.manual_seed(0)
    graphs = [
        Data(torch.randn(n, 2), torch.randint(n, (2, e)), torch.randn(e, 1), torch.tensor([i]))
        for i, (n, e) in enumerate(sizes)
    ]
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(graphs)
    store = GraphStore(from_pyg(dataset), torch.device("cpu"))
    chosen = [data.draw(st.permutations(range(len(graphs))))[:count] for count in (3, 2)]
    ids = np.array([row + [store.empty] * (4 - len(row)) for row in chosen])
    [shape] = store.shapes(ids[:, None], 1.3)
    inputs = store.assemble(torch.from_numpy(ids), shape)
    for run, row in enumerate(chosen):
        expected = Batch.from_data_list([graphs[index] for index in row])
        (padded, masks), exact = inputs.of_run(run), store.exactly(torch.tensor(row))
        for key in ("x", "edge_index", "edge_attr", "y", "batch", "ptr"):
            assert torch.equal(exact[key], expected[key])
            assert torch.equal(padded[key][tuple(map(slice, expected[key].shape))], expected[key])
        nodes, edges = expected.num_nodes, expected.num_edges
        assert (padded["batch"][nodes:] == 3).all()
        loops = padded["edge_index"][:, edges:]
        assert ((loops >= nodes) & (loops < len(padded["x"]))).all()
        real = {len(mask): int(mask.sum()) for mask in masks}
        assert len(real) == len(masks)
        assert (real[4], real[len(padded["x"])]) == (len(row), nodes)


def test_a_step_that_freezes_the_rate_is_refused():
    weights, rate = torch.ones(3), torch.tensor([0.1])
    captures = Captures({"weights": weights}, rate)
    captures.run("live", lambda: weights.sub_(rate))
    torch.testing.assert_close(weights, torch.full((3,), 0.9))
    with pytest.raises(UnsafeError, match="differs"):
        captures.run("frozen", lambda: weights.sub_(rate.tolist()[0]))
