from multiprocessing import get_context

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, InMemoryDataset

from graphgym_ext.data.cache import Cache
from graphgym_ext.data.convert import from_pyg, join
from graphgym_ext.data.preprocess import Step, Steps, shape_edges, shape_features, shape_graph
from graphgym_ext.errors import InputError
from graphgym_ext.transforms import BORF, DTPS, RWSE, ComFy

NAN = float("nan")


@st.composite
def odd_graphs(draw):
    """One-node graphs, graphs without edges, isolated nodes, self-loops and repeated edges."""
    graphs = []
    for label in range(draw(st.integers(2, 5))):
        n = draw(st.integers(1, 6))
        edges = draw(st.lists(st.tuples(*[st.integers(0, n - 1)] * 2), max_size=8))
        edge_index = torch.tensor(edges, dtype=torch.long).reshape(-1, 2).T
        x = torch.arange(2.0 * n).reshape(n, 2) % 3
        graphs.append(Data(x, edge_index, 1.0 + edge_index.T.sum(1), torch.tensor([label % 2])))
    return graphs


def in_memory(graphs):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


@given(odd_graphs())
def test_the_union_is_pygs_batch(graphs):
    batch = Batch.from_data_list(graphs)
    halves = join([from_pyg(graphs[:1]), from_pyg(graphs[1:])])
    for corpus in (from_pyg(graphs), from_pyg(in_memory(graphs)), halves):
        assert torch.equal(corpus.batch, batch.batch)
        for key in ("x", "edge_index", "edge_attr", "y"):
            assert torch.equal(corpus.data[key], batch[key])
            assert torch.equal(corpus.slices[key], batch._slice_dict[key])


@given(odd_graphs(), st.sampled_from([None, DTPS(2), BORF(1, 1, 1), ComFy(2, 1)]))
def test_preprocessing_keeps_graphs_apart(corpus_of, tmp_path_factory, graphs, rewire):
    loaded = corpus_of(graphs, "graph")
    transforms = [Step(DTPS(1), "edge_index_rewired"), Step(RWSE(2), "pestat_RWSE")]
    transforms += [Step(rewire, "edge_index_rewired", replaces_graph=True)] if rewire else []
    steps = Steps(undirected=True, transforms=tuple(transforms), normalize=True)
    cache = Cache(tmp_path_factory.getbasetemp() / "odd")
    corpus = shape_features(shape_graph(shape_edges(loaded, steps), steps, cache), steps)
    for key in ("edge_index", "edge_index_rewired"):
        graph = torch.repeat_interleave(corpus.slices[key].diff())
        assert (corpus.batch[corpus.data[key]] == graph).all()
    old = {frozenset(edge) for edge in loaded.data.edge_index.T.tolist()}
    for edge, value in zip(corpus.data.edge_index.T, corpus.data.edge_attr, strict=True):
        local = edge - corpus.slices["x"][corpus.batch[edge]]
        assert value == (1 + local.sum() if frozenset(edge.tolist()) in old else 0)
    assert torch.equal(corpus.slices["edge_attr"], corpus.slices["edge_index"])
    assert corpus.data.pestat_RWSE.isfinite().all() and "pestat_RWSE" not in loaded.data
    torch.testing.assert_close(corpus.data.x.sum(1), torch.ones(corpus.num_nodes))


@pytest.mark.parametrize(
    ("y", "task_type", "kind", "width", "expected"),
    [
        ([7, 2, 9, -1], "classification", "multiclass", 3, [1, 0, 2, -1]),
        ([[1.0], [NAN], [0.0]], "classification", "binary", 1, [1, -1, 0]),
        ([1, -1, 1], "classification", "binary", 1, [1, 0, 1]),
        ([[0, 1], [1, 0]], "classification", "binary", 1, [1, 0]),
        ([[0, 1], [1, 0]], "classification_multilabel", "multilabel", 2, [[0, 1], [1, 0]]),
        ([[1, 1], [0, NAN]], "classification", "multilabel", 2, [[1, 1], [0, NAN]]),
        ([0.5, NAN], "regression", "regression", 1, [[0.5], [NAN]]),
    ],
)
def test_labels_decide_the_kind_of_task(corpus_of, y, task_type, kind, width, expected):
    corpus = corpus_of(task_type=task_type, x=torch.ones(len(y), 1), y=torch.tensor(y))
    assert (corpus.kind, corpus.dim_out) == (kind, width)
    assert corpus.data.y.is_floating_point() == (kind in ("multilabel", "regression"))
    torch.testing.assert_close(
        corpus.data.y.float(), torch.tensor(expected).float(), equal_nan=True
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.tensor([0.5, 1.0])}, "task_type to regression"),
        ({"y": torch.tensor([1, 1])}, "the labels have 1"),
        ({"y": torch.tensor([1])}, "1 labels for 2 nodes"),
        ({"x": torch.tensor([[1.0], [NAN]])}, "Feature 0 of node 1 is nan"),
        ({"edge_index": torch.tensor([[0], [2]])}, r"Edge 0 joins \[0, 2\]"),
        ({"train_mask": torch.ones(2), "val_mask": torch.ones(2)}, "overlap"),
        ({"train_mask": torch.ones(2), "val_mask": torch.zeros(2)}, "val split is empty"),
        ({"task": "graph"}, "no label for each graph"),
        ({"task": "edge"}, "no edge has a label"),
    ],
)
def test_unusable_data_is_refused(corpus_of, change, message):
    with pytest.raises(InputError, match=message):
        corpus_of(**{"x": torch.ones(2, 1), "y": torch.arange(2)} | change)


def test_graphs_made_by_hand(corpus_of):
    corpus = corpus_of(x=torch.eye(2).numpy(), y=[0, 1])
    assert torch.equal(corpus.data.x, torch.eye(2)) and not corpus.degree_features
    with pytest.raises(InputError, match="differ in their attributes"):
        corpus_of([Data(x=torch.ones(1, width), y=width) for width in (1, 2)], "graph")


def test_parallel_writers_compute_once(tmp_path):
    def compute():
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        return torch.arange(10**5)

    def worker():
        assert Cache(tmp_path).get("kind", (1,), compute)[-1] == 10**5 - 1

    workers = [get_context("fork").Process(target=worker) for _ in range(4)]
    for process in workers:
        process.start()
    assert [process.join() or process.exitcode for process in workers] == [0] * 4
    assert (tmp_path / "calls").read_text() == "x"
    assert Cache(tmp_path).get("kind", (2,), lambda: "other") == "other"
