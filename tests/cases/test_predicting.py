"""What `predict` refuses, says, and writes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

LAYER = """
import torch
from torch_geometric.graphgym.register import register_layer

@register_layer("mine")
class Mine(torch.nn.Module):
    def __init__(self, layer_config, **kwargs):
        super().__init__()
        self.lin = torch.nn.Linear(layer_config.dim_in, layer_config.dim_out)

    def forward(self, batch):
        batch.x = self.lin(batch.x).tanh()
        return batch
"""


@pytest.mark.parametrize("key", [("seed", 5), ("gnn.act", "selu"), ("dataset.directed", True)])
def test_keys_of_the_run_cannot_be_changed(tables, train, cli, key):
    run = train(tables().save())
    code, said = cli("predict", run.folder / "0", "--out", "p.csv", *key)
    assert code == 2 and f"trained with {key[0]}" in said
    Path("own").rename("moved")
    assert cli("predict", run.folder / "0", "--out", "p.csv", "dataset.name", "moved")[0] == 0


def test_an_edited_plugin_is_named(tables):
    Path("layers.py").write_text(LAYER)
    Path("c.yaml").write_text("dataset: {format: files, name: own}\ngnn: {layer_type: mine}")
    tables(60).save()

    def run(*words):
        command = [sys.executable, "-B", "-m", "graphgym_ext", *words, "--plugin", "layers.py"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    run("train", "--cfg", "c.yaml", "--workers", "0", "optim.max_epoch", "2")
    predict = ("predict", "results/c/0", "--out", "p.csv", "--data", "own")
    assert "has changed" not in run(*predict)
    Path("layers.py").write_text(LAYER.replace("tanh", "sin"))
    assert "Your code has changed" in run(*predict)


def test_new_data_gets_the_stored_fit_and_its_news_are_said(tables, train, cli):
    own = tables()
    nodes = own.nodes.assign(city=own.rng.choice(["Bern", "Oslo"], 300), label=own.x[:, 0] * 1e4)
    keys = {"dataset__category_columns": ["city"], "dataset__task_type": "regression"}
    run = train(own.save(nodes=nodes), model__type="mlp", **keys)
    few = nodes.query("city == 'Oslo' and f0 > 1").drop(columns="label")
    own.save("new", few, own.edges[:0])
    code, said = cli("predict", run.folder / "0", "--out", "p.csv", "--data", "new")
    assert code == 0 and "never saw" not in said
    expected = run.table["prediction"][few.index]
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], expected, atol=0.1)
    own.save("new", few.assign(city="Lima", f1=None), own.edges[:0])
    said = cli("predict", run.folder / "0", "--out", "p.csv", "--data", "new")[1]
    assert f"In {len(few)} of {len(few)} nodes, city" in said and f"{len(few)} in f1" in said


def test_no_input_is_overwritten(tables, train, cli):
    own = tables()
    run = train(own.save(), dataset__task="link_pred")
    own.edges[:5].to_csv("p.csv", index=False)
    Path("link.csv").symlink_to("p.csv")
    before = Path("p.csv").read_bytes()
    for out in ("p.csv", "own/../p.csv", "link.csv", "own/nodes.tsv"):
        code, said = cli("predict", run.folder / "0", "--pairs", "p.csv", "--out", out)
        assert code == 2 and "Choose another --out" in said
    assert Path("p.csv").read_bytes() == before


def test_text_stays_text(tables, train, cli):
    own = tables()
    own.nodes.loc[:2, "id"] = ["=1+1", "@SUM(A1)", "-7"]
    run = train(own.save(edges=own.links(*own.ends)))
    assert cli("predict", run.folder / "0", "--out", "p.csv")[0] == 0
    assert pd.read_csv("p.csv")["id"][:3].tolist() == ["'=1+1", "'@SUM(A1)", "-7"]
    assert cli("predict", run.folder / "0", "--out", "p.parquet")[0] == 0
    assert pd.read_parquet("p.parquet")["id"][0] == "=1+1"


@pytest.mark.parametrize("kind", ["classes", "two", "numbers"])
@pytest.mark.parametrize("shared", [True, False])
def test_a_designs_folder_gives_the_ensemble(tables, train, cli, kind, shared):
    own = tables()
    labels = {"classes": own.y, "two": own.y // 2, "numbers": own.x[:, 0]}[kind]
    own.save(nodes=own.nodes.assign(label=labels, **{"split": own.parts} if shared else {}))
    task_type = "regression" if kind == "numbers" else "classification"
    run = train("own", repeat=3, dataset__task_type=task_type)
    code, said = cli("predict", run.folder, "--out", "p.csv")
    out = pd.read_csv("p.csv")
    each = [run.done.trained(seed=seed).predict() for seed in range(3)]
    mean, std = ("prediction", "std") if kind == "numbers" else ("prob_1", "std_1")
    np.testing.assert_allclose(out[mean], np.mean([t[mean] for t in each], 0), atol=1e-5)
    np.testing.assert_allclose(out[std], np.std([t[mean] for t in each], 0, ddof=1), atol=1e-5)
    assert code == 0 and ("test " in said.replace("a test for", "")) == shared
    if not shared:
        assert out["trained_in"].tolist() == sum(t["split"] == "train" for t in each).tolist()


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [("own", "b596a4612da41472d8a90f69f864580a"), ("g.npz", "83d659860e8b7b79c1ce5b3e214d25b2")],
)
def test_conventions_1_read_files_as_the_first_release_did(train, name, fingerprint):
    """The fingerprints are those of commit 5c6df32, whose runs need them in order to predict."""
    rows = np.arange(30)
    nodes = {
        "id": rows,
        "label": rows % 2,
        "index": rows,
        "train_mask": rows < 20,
        "city": rows % 3,
    }
    Path("own").mkdir()
    pd.DataFrame(nodes).to_csv("own/nodes.csv", index=False)
    edges = pd.DataFrame({"source": rows, "target": rows // 2, "weight": rows % 4})
    edges.to_csv("own/edges.csv", index=False)
    arrays = {"x": np.eye(30), "y": rows % 5 - 2, "train_idx": rows[:20], "train_mask": rows < 20}
    np.savez("g.npz", edge_index=[rows, rows // 2], **arrays)
    run = train(name, 1, dataset__conventions=1, dataset__category_columns=["city"])
    assert run.record["data_fingerprint"] == fingerprint
