import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import register

from graphgym_ext.config.template import resolve
from graphgym_ext.runner import cohorts, loader, runs
from graphgym_ext.runner.runs import RunSpec, train_runs


def toy_nodes(generator):
    """Sparse features; directed edges, loops and repeats; an isolated and an unlabelled node."""
    y = torch.arange(63) % 3
    x = (torch.rand(63, 70, generator=generator) < 0.08) * torch.rand(63, 70, generator=generator)
    x[torch.arange(63), y] += 0.3
    y[5] = -1
    edges = torch.randint(62, (2, 190), generator=generator)
    edges = torch.cat([edges, edges[:, :3], torch.tensor([[4, 9], [4, 9]])], 1)
    return [Data(x=x, edge_index=edges, y=y)]


def toy_graphs(generator, labels):
    """Graphs of 1 to 13 nodes, some with no edges."""
    graphs = []
    for index in range(53):
        nodes = 1 + index * 7 % 13
        edges = torch.randint(nodes, (2, index % 5 * nodes), generator=generator)
        if labels == "loopless":
            edges = edges[:, edges[0] != edges[1]]
        x = torch.randn(nodes, 5, generator=generator)
        y = {
            "one_hot": (x[:, :1].sum(0) > 0).long(),
            "graphs": (x[:, :1].sum(0) > 0).long(),
            "loopless": (x[:, :1].sum(0) > 0).long(),
            "multilabel": (x[:1, :3] > 0).float(),
            "regression": x[:, :2].mean(0, keepdim=True),
        }[labels]
        if y.is_floating_point() and index % 6 == 0:
            y[0, 1] = torch.nan
        if labels == "one_hot":
            # Up to two entries a node, of either sign.
            col = torch.randint(67, (nodes, 2), generator=generator)
            x = torch.zeros(nodes, 67).scatter(1, col, x[:, :2] * (x[:, 2:4] > -1))
        edge_attr = torch.randn(edges.size(1), 3, generator=generator)
        graphs.append(Data(x=x, edge_index=edges, edge_attr=edge_attr, y=y))
    return graphs


def load_toy(format, name, root):
    if format != "toy":
        return None
    generator = torch.Generator().manual_seed(0)
    graphs = toy_nodes(generator) if name == "nodes" else toy_graphs(generator, name)
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(graphs)
    return dataset


@pytest.fixture
def specs(monkeypatch, tmp_path_factory):
    """Returns a function from a toy dataset's name and config keys (`__` for a dot) to runs."""
    monkeypatch.setitem(register.loader_dict, "toy", load_toy)
    task_types = {"multilabel": "classification_multilabel", "regression": "regression"}

    def make(data, repeats=1, **keys):
        base = {
            "dataset.format": "toy",
            "dataset.name": data,
            "dataset.dir": str(tmp_path_factory.getbasetemp() / "toy"),
            "dataset.task": "node" if data == "nodes" else "graph",
            "dataset.task_type": task_types.get(data, "classification"),
            "dataset.split_mode": "random",
            "dataset.split": [0.6, 0.2, 0.2],
            "train.batch_size": 12,
            "gnn.dim_inner": 8,
            "optim.max_epoch": 5,
            "round": 14,
        }
        config = resolve(base | {key.replace("__", "."): value for key, value in keys.items()})
        return [RunSpec(f"run{r}", config, config["seed"] + r, r) for r in range(repeats)]

    return make


@pytest.fixture
def train(specs):
    """Like `specs`, but trains the runs and returns their results in order."""

    def run(data, repeats=1, device="cpu", **keys):
        results = train_runs(specs(data, repeats, **keys), device)
        return sorted(results, key=lambda result: result.record.repeat)

    return run


@pytest.fixture
def float64(monkeypatch):
    """Builds models, features and labels in double precision."""
    load = loader.load_data

    def load_doubled(*arguments):
        torch.set_default_dtype(torch.float32)
        corpus, split = load(*arguments)
        torch.set_default_dtype(torch.float64)
        floats = {key: t.double() for key, t in corpus.data.items() if t.is_floating_point()}
        return corpus.with_values(**floats), split

    for module in (cohorts, runs):
        monkeypatch.setattr(module, "load_data", load_doubled)
    monkeypatch.setattr(cohorts, "_on_device", type(cohorts._on_device)())
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def curves():
    """Returns a function giving every logged number of a result, except the times."""

    def numbers(result):
        assert result.record.status == "ok", result.record.error
        return {
            f"{split}/{key}": torch.tensor([row[key] for row in rows], dtype=torch.float64)
            for split, rows in result.stats.items()
            for key in rows[0]
            if key not in ("eta", "time_iter")
        }

    return numbers
