"""`study.grid`, with a researcher's own classes and graphs."""

import io
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.graphgym import cfg, register

from graphgym_ext import study
from graphgym_ext.cli import main
from graphgym_ext.data.builtin import CSBM
from graphgym_ext.errors import InputError

CONFIG = {"accelerator": "cpu", "gnn": {"dim_inner": 8}, "optim.max_epoch": 4}
SCORES = ["seed", "val", "test", "best_epoch", "params"]


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels, hidden_channels=12, dropout=0.5):
        super().__init__()
        self.first = pyg.GCNConv(in_channels, hidden_channels, cached=True)
        self.second = pyg.GCNConv(hidden_channels, out_channels, cached=True)
        self.dropout = dropout

    def forward(self, x, edge_index):
        x = F.dropout(self.first(x, edge_index).relu(), self.dropout, self.training)
        return self.second(x, edge_index).log_softmax(1)


class Pooled(torch.nn.Module):
    def __init__(self, a, b, c):
        super().__init__()
        self.conv, self.lin = pyg.GraphConv(a, b), torch.nn.Linear(b, c)

    def forward(self, data):
        return self.lin(pyg.global_mean_pool(self.conv(data.x, data.edge_index), data.batch))


def neighbours(x, edge_index):
    return x.index_add(0, edge_index[1], x[edge_index[0]])


@pytest.fixture
def graph():
    return CSBM(nodes=60, features=8, classes=3, homophily=0.9).sample()


@pytest.fixture
def graphs():
    generator, edges = torch.Generator().manual_seed(0), torch.tensor([[0, 1, 2], [1, 2, 0]])
    xs = torch.randn(40, 3, 4, generator=generator)
    return [Data(x, edges, x[:, :2].abs(), y=(x[:, 0].sum() > 0).long()[None]) for x in xs]


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def grid(rows=None, data=None, config=CONFIG, **more):
        return study.grid(config, rows, data=data, **{"workers": 0, "report": False} | more)

    return grid


def test_dicts_and_files_give_the_same_runs_as_the_command(grid):
    Path("c.yaml").write_text("accelerator: cpu\ndataset.name: CSBM\noptim.max_epoch: 4")
    Path("g.txt").write_text("gnn.head [node,ledf]\noptim.base_lr lr [0.1]")
    main(["grid", "--config", "c.yaml", "--grid", "g.txt", "--repeat", 2, "--workers", 0])
    expected = pd.read_csv("results/c_grid_g/agg/runs.csv")
    rows = {"gnn.head": ("node", "ledf"), "optim.base_lr lr": 0.1}
    done = grid(rows, config={"extends": "c.yaml"}, repeat=2, workers=2)
    assert done.folder == Path("results/study_grid_head-lr")
    assert list(done.runs) == list(expected)
    columns = ["id", "head", "lr", *SCORES]
    pd.testing.assert_frame_equal(done.runs[columns], expected[columns], check_dtype=False)
    assert grid("g.txt", config="c.yaml", repeat=2).new == {}
    assert list(done.findings["value"]) == ["ledf"]
    assert "head=ledf" in done._repr_html_() and "head=ledf" in repr(done)


def test_a_wrapped_layer_trains_as_its_registered_twin(grid, graph):
    config = CONFIG | {"train.path": "plain", "gnn.batchnorm": False}
    runs = grid({"gnn.layer_type l": ["sageconv", pyg.SAGEConv]}, graph, config, repeat=2).runs
    ours, theirs = (runs[runs["l"] == name][SCORES] for name in ("sageconv", "SAGEConv"))
    assert ours.to_numpy().tolist() == theirs.to_numpy().tolist()


@pytest.mark.parametrize(
    ("key", "maker"),
    [
        ("gnn.layer_type", partial(pyg.GATConv, heads=2, concat=False)),
        ("gnn.layer_type", lambda i, o: pyg.GINConv(torch.nn.Linear(i, o))),
        ("gnn.layer_type", pyg.TransformerConv),
        ("gnn.layer_type", neighbours),
        ("gnn.act", torch.nn.Tanh),
        ("model.type", pyg.GIN),
        ("model.type", neighbours),
    ],
)
@pytest.mark.parametrize("task", ["node", "graph", "link_pred"])
def test_plain_pyg_trains_on_every_task(grid, graph, graphs, task, key, maker):
    config = CONFIG | {key: maker} | ({"dataset.task": task} if task == "link_pred" else {})
    runs = grid(None, graphs if task == "graph" else graph, config).runs
    assert list(runs["status"]) == ["ok"], runs["error"][0]


def test_a_layer_gets_edge_features_if_it_takes_them(grid, graphs):
    model = grid({"gnn.layer_type": [pyg.TransformerConv]}, Batch.from_data_list(graphs)).trained()
    assert model.model.mp.layer0.layer.module.edge_dim == 2
    changed = [Data(g.x, g.edge_index, -g.edge_attr) for g in graphs]
    assert not model.predict(changed)["prob_1"].equals(model.predict(graphs)["prob_1"])


def test_the_trained_model_is_the_users_own_and_gives_the_reported_score(grid, graph):
    done = grid({"model.type": [Net], "gnn.head": ["node", "ledf"]}, graph, repeat=2)
    best = done.trained()
    assert done.runs.set_index("id")["choices"][best.record.id] == done.leaderboard["choices"][0]
    trained = done.trained(type=Net, head="node", seed=1)
    own, other = trained.predict(), Data(graph.x, graph.edge_index[:, :5])
    assert not own["prob_0"].equals(trained.predict(other)["prob_0"])
    assert isinstance(trained.module, Net) and trained.record.seed == 1
    right = trained.module(graph.x, graph.edge_index).argmax(1) == graph.y
    assert float(right[trained.split.test].float().mean()) == pytest.approx(trained.record.test)


def test_a_model_may_pool_for_itself_or_leave_it_to_a_readout(grid, graphs):
    rows = [{"model.type": [Pooled]}, {"model.type": pyg.GCN, "model.graph_pooling": "sinkhorn"}]
    assert list(grid(rows, graphs).runs["status"]) == ["ok", "ok"]


def test_a_models_own_defaults_hold_until_a_key_is_set(grid, graph):
    config = {"optim.max_epoch": 1, "accelerator": "cpu", "model.type": Net}
    done = grid([{"optim.base_lr": 0.1}, {"gnn.dropout": 0, "gnn.dim_inner": 16}], graph, config)
    own, told = done.trained(base_lr=0.1).module, done.trained(dropout=0).module
    assert (own.dropout, own.first.out_channels) == (0.5, 12)
    assert (told.dropout, told.first.out_channels) == (0, 16)


CELL = """
import torch
from torch_geometric.nn import MessagePassing

GAIN = {gain}

class {name}(MessagePassing):
    "{doc}"
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=self.lin(x))

    def message(self, x_j):
        return x_j.{act}() * GAIN
"""


def defined(name, gain=1, act="tanh", doc=""):
    scope = {}
    exec(CELL.format(name=name, gain=gain, act=act, doc=doc), scope)
    return scope[name]


@pytest.mark.parametrize("workers", [0, 2])
def test_redefining_a_class_retrains_exactly_its_designs(grid, graph, workers):
    def trained(*layers):
        return grid({"gnn.layer_type": ["gcnconv", *layers]}, graph, repeat=2, workers=workers)

    a, b = defined("A"), defined("B")
    first = trained(a, b)
    assert first.new == {"ok": 6}
    assert trained(a, b).new == trained(defined("A", doc="Words."), b).new == {}
    for edited in (defined("A", act="sin"), defined("A", gain=-2)):
        second = trained(edited, b)
        assert second.new == {"ok": 2}
        assert list(second.runs["id"] == first.runs["id"]) == [True] * 2 + [False] * 2 + [True] * 2
    assert type(first.trained(layer_type=a).model.mp.layer0.layer.module) is a
    assert trained(a, b).new == {}


@pytest.mark.parametrize("workers", [0, 2])
def test_changing_data_retrains_exactly_the_designs_on_it(grid, graph, workers):
    data = {"one": graph, "two": graph.clone()}
    data["two"].x += 1

    def trained():
        return grid({"dataset.name d": ["one", "two", "Karate"]}, data, workers=workers)

    first = trained()
    assert (first.new, trained().new) == ({"ok": 3}, {})
    before = graph.x[0, 0].clone()
    graph.x[0, 0] = 7
    assert list(trained().runs["id"] == first.runs["id"]) == [False, True, True]
    graph.x[0, 0] = before
    assert trained().new == {}
    with pytest.raises(InputError, match="Add problem="):
        first.trained()


def test_several_datasets_are_swept_and_keep_their_masks(grid, graph, graphs):
    for number, part in enumerate(("train", "val", "test")):
        graph[f"{part}_mask"] = torch.arange(60) % 4 == number
    runs = grid(None, {"nodes": graph, "graphs": graphs}).runs
    assert runs[["dataset", "n_train", "split_scheme"]].to_numpy().tolist() == [
        ["nodes", 15, "fixed"],
        ["graphs", 32, "resampled"],
    ]


def test_a_study_leaves_the_callers_state_alone(grid, graph):
    def state():
        tensors = torch.get_rng_state().tolist(), graph.x.tolist()
        return cfg.dump(), dict(register.network_dict), torch.get_num_threads(), tensors

    before = state()
    with torch.no_grad():
        assert grid({"model.type": [Net]}, graph, quiet=True).new == {"ok": 1}
    assert state() == before


class Odd(torch.nn.Module):
    def __init__(self, in_channels, out_channels, alpha, beta): ...


@pytest.mark.parametrize(
    ("rows", "more", "cause"),
    [
        ({"gnn.layer_type": [pyg.GCNConv(2, 2)]}, {}, "not an instance"),
        ({"gnn.layer_type": [Odd]}, {}, "functools.partial"),
        ({"gnn.layer_type": [partial(pyg.GATConv, heads=2)]}, {}, r"\[rows, 8\], not \[60, 16\]"),
        ({"gnn.layer_type": [lambda x, edge_index, pos: x]}, {}, "reads pos"),
        ({"optim.optimizer": [torch.optim.RMSprop]}, {}, "takes no class"),
        ({"gnn.dropuot": [0]}, {}, "gnn.dropout"),
        ({"gnn": {"head": ["ledf"]}}, {}, "Write keys whole"),
        ({"gnn.head": []}, {}, "no values"),
        ({"gnn.head a": ["ledf"], "gnn.act a": ["elu"]}, {}, "two are called a"),
        ({"dataset.name": ["Karate"]}, {}, "no dataset.name asks for"),
        (None, {"repeat": 0}, "from 1 up"),
        (None, {"name": "../up"}, "folder's own name"),
        (None, {"data": torch.ones(3)}, "not a Tensor"),
    ],
)
def test_bad_input_is_refused_before_anything_trains(grid, graph, rows, more, cause):
    with pytest.raises(InputError, match=cause):
        grid(rows, **{"data": graph} | more)
    assert not Path("results").exists()


SCRIPT = """
import sys, torch
from torch_geometric.graphgym import cfg, register_act
from graphgym_ext import study
from graphgym_ext.data.builtin import CSBM
torch.set_num_threads(2)
(torch.rand(500, 500, requires_grad=True) @ torch.rand(500, 500)).sum().backward()
print("started")
register_act("mine", lambda: torch.nn.LeakyReLU(cfg.gnn.dim_inner / 100))
{cell}
Mine(1, 1)
config = {{"accelerator": "cpu", "gnn.act": "mine", "optim.max_epoch": 3, "num_threads": 2}}
for workers in (1, 0):
    done = study.grid(config, {{"gnn.layer_type": [Mine]}}, 2, CSBM(nodes=60).sample(),
                      name=str(workers), workers=workers, report=False, quiet=True)
    print(done.runs[["status", "id", "val", "test"]].to_json())
"""


def test_a_script_whose_threads_have_started_gets_fresh_workers(tmp_path):
    """A fork would hang in OpenMP, as it would fail in CUDA. The script has no main guard."""
    cell = CELL.format(name="Mine", gain=2, act="tanh", doc="")
    (tmp_path / "mine.py").write_text(SCRIPT.format(cell=cell))
    argv = [sys.executable, "mine.py"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    started, fresh, own = done.stdout.splitlines()
    assert (started, fresh) == ("started", own), done.stderr
    assert list(pd.read_json(io.StringIO(fresh))["status"]) == ["ok", "ok"]
    assert "class Mine" in (tmp_path / "results/1/code/mine.py").read_text()
