import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from graphgym_ext.data.builtin import CSBM

RUN = "results/base/0"
OWN = ("dataset.format", "files", "dataset.name", "own")


@pytest.fixture
def tables(start):
    """Writes a graph of 60 nodes, six of them unlabelled, and returns its node table."""
    data = CSBM(nodes=60, classes=3, features=6, homophily=0.8).sample()
    nodes = pd.DataFrame(data.x.numpy()).add_prefix("f")
    nodes["id"] = [f"nœud {i:03}" for i in range(60)]
    nodes["label"] = np.array(["thé", "a,b", "=1+1"], dtype=object)[data.y]
    nodes.loc[:5, "label"] = None
    Path("own").mkdir()
    nodes.to_csv("own/nodes.csv", index=False)
    edges = pd.DataFrame(nodes["id"].to_numpy()[data.edge_index.T], columns=["source", "target"])
    edges.to_csv("own/edges.csv", index=False)
    return nodes


@pytest.fixture
def train(command):
    def train(*keys):
        done = command("train", "--cfg", "base.yaml", "--workers", "0", *keys)
        assert done.code == 0, done.err
        return json.loads(Path(RUN, "run.json").read_bytes())

    return train


@pytest.fixture
def predict(command):
    def predict(*options):
        done = command("predict", RUN, "--out", "out.csv", *options)
        assert done.code == 0, done.err
        return pd.read_csv("out.csv"), done.out

    return predict


def test_nodes_get_the_users_names_and_the_reported_score(tables, train, predict, command):
    record = train(*OWN, "gnn.head", "ledf", "dtps.k", "2", "dataset.split", "[0.4,0.2,0.4]")
    out, text = predict()
    assert out["id"].tolist() == tables["id"].tolist() and out["split"][:6].isna().all()
    chances = out.filter(like="prob_")
    out["prediction"] = out["prediction"].str.removeprefix("'")
    assert ("prob_" + out["prediction"] == chances.idxmax(axis=1)).all()
    assert np.allclose(chances.sum(axis=1), 1)
    right = out["prediction"] == tables["label"]
    assert right[out["split"] == "test"].mean() == pytest.approx(record["test"])
    assert f"test accuracy: {record['test']:.4f}" in text

    assert "Choose another --out" in command("predict", RUN, "--out", "own/nodes.csv").err
    tables.drop(columns="label").iloc[:, ::-1].to_csv("own/nodes.csv", index=False)
    assert command("predict", RUN, "--out", "out.csv").code == 2
    shutil.move("own", "new")
    pd.testing.assert_frame_equal(predict("--data", "new")[0].filter(like="prob_"), chances)
    tables.drop(columns="f3").to_csv("new/nodes.csv", index=False)
    assert "no column 'f3'" in command("predict", RUN, "--out", "out.csv", "--data", "new").err


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_numeric_targets(tables, train, predict, kind):
    y = tables[["f0", "f1"]] if kind == "regression" else (tables[["f0", "f1"]] > 1).astype(int)
    tables.drop(columns="label").join(y.add_prefix("label_")).to_csv("own/nodes.csv", index=False)
    task_type = "regression" if kind == "regression" else "classification"
    record = train(*OWN, "dataset.task_type", task_type, "dataset.split", "[0.4,0.3,0.3]")
    out = predict()[0].query("split == 'test'")
    if kind == "regression":
        score = metrics.mean_absolute_error(y.loc[out.index], out.filter(like="prediction_"))
    else:
        score = metrics.average_precision_score(y.loc[out.index], out.filter(like="prob_"))
    assert score == pytest.approx(record["test"], abs=1e-5)


def test_new_graphs_without_features_or_labels(start, train, predict):
    def write(folder, sizes):
        Path(folder).mkdir()
        nodes = [(f"g{g}", node) for g, size in sizes.items() for node in range(size)]
        table = pd.DataFrame(nodes, columns=["graph", "id"])
        table.to_csv(f"{folder}/nodes.csv", index=False)
        stars = table.query("id > 0").assign(source=0).rename(columns={"id": "target"})
        stars.to_csv(f"{folder}/edges.csv", index=False)

    write("own", {g: 3 + g % 4 for g in range(30)})
    labels = {
        "id": [f"g{g}" for g in range(30)],
        "label": ["small", "small", "big", "big"] * 7 + ["small"] * 2,
    }
    pd.DataFrame(labels).to_csv("own/graphs.csv", index=False)
    train(*OWN, "dataset.task", "graph")
    known = predict()[0].set_index("id")
    write("new", {5: 4, 40: 20, 41: 1})
    out = predict("--data", "new")[0].set_index("id")
    assert out.index.tolist() == ["g5", "g40", "g41"] and set(out["prediction"]) <= {"big", "small"}
    assert out.loc["g5", "prob_big"] == pytest.approx(known.loc["g5", "prob_big"], abs=1e-6)


def test_links_and_new_pairs(tables, train, predict):
    record = train(*OWN, "dataset.task", "link_pred")
    out = predict()[0].query("split == 'test'")
    edges = set(pd.read_csv("own/edges.csv").itertuples(index=False))
    exists = [pair in edges for pair in zip(out["source"], out["target"], strict=True)]
    assert metrics.roc_auc_score(exists, out["prob_1"]) == pytest.approx(record["test"], abs=1e-5)
    out[["source", "target"]].head(3).to_csv("pairs.csv", index=False)
    assert np.allclose(predict("--pairs", "pairs.csv")[0]["prob_1"], out["prob_1"].head(3))
