"""Test data never reaches training, and units never matter."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

few = settings(max_examples=4, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
seeds = st.integers(0, 10**6)
MODELS = {
    "node": [{}, {"gnn__head": "ledf", "dtps__k": 2}, {"model__type": "ndls", "ndls__steps": 5}],
    "graph": [
        {},
        {"gnn__layer_type": "gineconv"},
        {"gnn__stage_type": "adc", "dcc__prototypes": 2},
    ],
    "link_pred": [{}, {"gnn__layer_type": "gcnconv"}, {"rewire__method": "dtps", "dtps__k": 1}],
}
CASES = [
    *[(task, labels) for task in ("node", "graph") for labels in ("text", "numbers", "flags")],
    ("link_pred", "none"),
]


class Graphs:
    """Twenty graphs with a split of their own, and with gaps, categories and weights."""

    def __init__(self, seed, task, labels):
        self.rng = rng = np.random.default_rng(seed)
        self.task, self.labels = task, labels
        part = np.repeat(["train", "val", "test"], [10, 5, 5])
        graph = np.arange(240) // 12
        self.nodes = pd.DataFrame({"id": [f"n{i}" for i in range(240)], "graph": graph})
        self.nodes = self.nodes.assign(**self.features(240))
        source = np.repeat(np.arange(240), 2)
        target = source // 12 * 12 + (source + rng.integers(1, 12, 480)) % 12
        ids = self.nodes["id"].to_numpy()
        self.edges = pd.DataFrame({"source": ids[source], "target": ids[target]})
        self.edges = self.edges.assign(weight=rng.random(480), km=rng.random(480))
        self.graphs = pd.DataFrame({"id": range(20)})
        self.tested = {"nodes": part[graph] == "test", "edges": part[graph[source]] == "test"}
        self.table = {"node": self.nodes, "graph": self.graphs, "link_pred": self.edges}[task]
        self.table["split"] = part[{"node": graph, "graph": ..., "link_pred": graph[source]}[task]]
        for name, values in self.targets(len(self.table)).items():
            self.table[name] = values

    def features(self, count, shift=0):
        rng = self.rng
        return {
            "age": rng.normal(40 + shift, 10, count),
            "gappy": np.where(rng.random(count) < 0.2, np.nan, rng.normal(shift, 1, count)),
            "flag": rng.integers(2 + shift, size=count).astype(float),
            "rare": rng.poisson(0.2 + shift, count).astype(float),
            "city": rng.choice(list("abcdef")[: 3 + shift], count),
        }

    def targets(self, count):
        def flags():
            return np.arange(count) % 2 if count < 30 else self.rng.integers(2, size=count)

        return {
            "text": {"label": np.array(["cat", "dog"])[flags()]},
            "numbers": {"label": self.rng.normal(7, 2, count)},
            "flags": {"label_a": flags(), "label_b": np.arange(count) % 3 // 2},
            "none": {},
        }[self.labels]

    def train(self, train, tables, inductive=False, **keys):
        tables.save(self, "own", self.nodes, self.edges)
        self.graphs.to_csv("own/graphs.csv", index=False)
        keys |= {"dataset__task": self.task, "dataset__category_columns": ["city"]}
        keys |= {"dataset__transductive": not inductive}
        if self.labels == "numbers":
            keys["dataset__task_type"] = "regression"
        elif self.labels != "none":
            keys |= {"model__class_weights": "balanced", "metric_best": "loss"}
        return train("own", **keys)


def assert_no_leak(before, after):
    assert before.curves("train", "val").equals(after.curves("train", "val"))
    assert not before.curves("test").equals(after.curves("test"))


@pytest.mark.parametrize(("task", "labels"), CASES)
@few
@given(seed=seeds, inductive=st.booleans())
def test_test_labels_change_no_other_figure(train, tables, task, labels, seed, inductive):
    data, model = Graphs(seed, task, labels), MODELS[task][seed % 3]
    if task == "link_pred" and not inductive:
        data.edges["split"] = data.rng.permutation(data.edges["split"].to_numpy())
    before, tested = data.train(train, tables, inductive, **model), data.table["split"] == "test"
    if task == "link_pred":  # A link's label is whether it exists.
        data.edges = data.edges[~tested | (data.rng.random(480) < 0.5)]
    for name in data.table.filter(like="label"):
        new = {"text": "dog" if seed % 2 else "cat", "numbers": 1e6, "flags": 1}[labels]
        data.table.loc[tested, name] = new
    assert_no_leak(before, data.train(train, tables, inductive, **model))


@pytest.mark.parametrize(("task", "labels"), [CASES[0], CASES[4], CASES[6]])
@pytest.mark.parametrize("model", range(3))
@settings(few, max_examples=2)
@given(seed=seeds)
def test_features_of_test_graphs_change_no_other_figure(train, tables, task, labels, model, seed):
    data, model = Graphs(seed, task, labels), MODELS[task][model]
    before = data.train(train, tables, True, **model)
    for name, values in data.features(60, shift=3).items():
        data.nodes.loc[data.tested["nodes"], name] = values
    data.nodes.loc[239, "age"] = np.nan
    data.edges.loc[data.tested["edges"], ["weight", "km"]] *= 50
    assert_no_leak(before, data.train(train, tables, True, **model))


@pytest.mark.parametrize(("task", "labels"), [CASES[1], CASES[4], CASES[6]])
@few
@given(seed=seeds, power=st.floats(-6, 6))
def test_units_change_nothing(train, tables, task, labels, seed, power):
    data, model = Graphs(seed, task, labels), MODELS[task][seed % 3] | {"optim__optimizer": "sgd"}
    before, factor = data.train(train, tables, **model), 1.3 * 10**power
    predicted = before.table["prediction"]
    for place, name in enumerate(["age", "gappy", "flag", "rare"]):
        data.nodes[name] *= factor * (place + 1)
    data.nodes["age"] += 100 * factor
    data.edges[["weight", "km"]] *= factor
    if labels == "numbers":
        data.table["label"] = (data.table["label"] + 5) * factor
    after = data.train(train, tables, **model)
    np.testing.assert_allclose(after.curves()["loss"], before.curves()["loss"], rtol=1e-3)
    if labels == "numbers":
        undone = after.table["prediction"] / factor - 5
        np.testing.assert_allclose(undone, predicted, rtol=1e-3)


@pytest.mark.parametrize(("task", "labels"), [CASES[0], CASES[1], CASES[4], CASES[5], CASES[6]])
def test_every_path_and_predict_agree(train, tables, task, labels):
    data, keys = Graphs(0, task, labels), {"repeat": 2, "optim__optimizer": "sgd"}
    plain, *others = (
        data.train(train, tables, True, train__path=path, **keys)
        for path in ("plain", "captured", "stacked")
    )
    for other in others:
        pd.testing.assert_frame_equal(other.curves(), plain.curves(), atol=1e-4, rtol=1e-3)
    stored = np.load(plain.folder / "0/predictions.npz")
    trained = plain.done.trained(seed=0)
    torch.testing.assert_close(
        trained.scores()[trained.split.test], torch.tensor(stored["test_output"])
    )
