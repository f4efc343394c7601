import json
from pathlib import Path

import pytest

from graphgym_ext.analysis.trained import load_trained

LEDF = ("gnn.head", "ledf", "ledf.q1", "3", "ledf.q2", "2")


def figures(folder):
    return json.loads(Path(folder, "figures.json").read_text())


def charts(folder):
    return {path.stem for path in Path(folder).glob("*.svg")}


def test_homophily_of_a_graph_worked_by_hand(command):
    # Two classes with features of their own. Of five edges, one is in a class and one unlabelled.
    Path("g").mkdir()
    rows = ["a,<x>,1,0,0", "b,<x>,1,0,0", "c,y,0,1,0", "d,y,0,1,0", "e,,0,0,1"]
    Path("g/nodes.csv").write_text("\n".join(["id,label,f,g,h", *rows]))
    Path("g/edges.csv").write_text("source,target\na,b\na,c\na,d\nb,c\nd,e\n")
    done = command("inspect", "g", "dtps.k", "1", "dataset.to_undirected", "true")
    assert done.code == 0, done.err
    found = figures("results/inspect/g")
    assert (found["nodes"], found["classes"]) == (5, 2)
    assert found["edge homophily, original"] == 1 / 4
    assert found["edge homophily, lsc edges alone"] == 1
    assert found["edge homophily, rewired by lsc"] == 2 / 5
    assert "0.2500" in done.out
    assert charts("results/inspect/g") == {"degrees", "classes", "homophily", "node_homophily"}
    assert "&lt;x&gt;" in Path("results/inspect/g/classes.svg").read_text()


def test_graph_dataset_by_name(command):
    assert command("inspect", "digitgraphs", "--out", "o").code == 0
    assert figures("o")["graphs"] == 1797
    assert charts("o") == {"degrees", "graph_sizes", "classes"}


def test_trained_run(command):
    assert command("train", "--cfg", "base.yaml", "--workers", "0", *LEDF).code == 0
    refused = command("inspect", "results/base")
    assert refused.code == 2 and str(Path("results/base/0")) in refused.err
    done = command("inspect", "results/base/0")
    assert done.code == 0, done.err
    found = figures("results/base/0/inspect")
    assert found["test accuracy"] == json.loads(Path("results/base/0/run.json").read_text())["test"]
    trained = load_trained("results/base/0")
    head, gates = trained.model.post_mp.ledf, []
    alpha = head.alpha
    head.alpha = lambda *branches: gates.append(alpha(*branches)) or gates[-1]
    trained.scores()
    assert found["mean alpha (original)"] == pytest.approx(float(gates[0].mean()))
    assert 0 < found["influence of hops 0 to 1, original"] < 1
    assert charts("results/base/0/inspect") >= {"alpha_beta", "hops", "tsne", "homophily"}


def test_two_class_run_with_one_hop(command):
    keys = "csbm.classes", "2", "ledf.fusion", "last", "ledf.topology", "original"
    assert command("train", "--cfg", "base.yaml", "--workers", "0", *LEDF, *keys).code == 0
    assert command("inspect", "results/base/0", "--out", "o").code == 0
    assert figures("o")["influence of hops 0 to 1, original"] == 0
    assert "outputs" in charts("o") and not charts("o") & {"alpha_beta", "tsne"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Name a run"),
        (("Digitz",), "Did you mean Digits"),
        (("missing.yaml",), "missing.yaml"),
        (("--cfg", "base.yaml", "dtps.kk", "3"), "dtps.k"),
    ],
)
def test_bad_input(command, words, message):
    done = command("inspect", *words)
    assert done.code == 2 and message in done.err and not Path("results").exists()
