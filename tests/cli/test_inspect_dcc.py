import json
from pathlib import Path

TRAIN = ("train", "--cfg", "base.yaml", "--workers", "0", "dcc.prototypes", "3")
RUN = Path("results/base/0")


def inspect(command, *args):
    done = command("inspect", str(RUN), *args)
    assert done.code == 0, done.err
    figures = json.loads((RUN / "inspect" / "figures.json").read_text())
    return figures, {path.stem: path.read_text() for path in (RUN / "inspect").glob("*.svg")}


def test_a_chosen_graph_in_each_layer_and_the_pooler(command):
    keys = """dataset.name DigitGraphs gnn.stage_type adc gnn.layers_mp 3 optim.max_epoch 1
        model.graph_pooling sinkhorn train.batch_size 256"""
    assert command(*TRAIN, *keys.split()).code == 0
    row = json.loads((RUN / "train" / "stats.json").read_text())
    assert 1 / 3 <= row["dcc2_max_mass"] <= 1

    figures, charts = inspect(command, "--graph", "7")
    assert figures["graph shown"] == 7
    for layer in ("dcc1", "dcc2", "pooler"):
        assert 1 / 3 <= figures[f"{layer}_max_mass"] <= 1
        assert charts[f"{layer}_prototypes"].count('"circle"') == figures["its nodes"]
        assert charts[f"{layer}_assignment"].count('"rect mark"') == 3 * figures["its nodes"]
        assert (f"{layer}_high_level_share" in charts) == (layer != "pooler")
    assert figures["dcc1_high_level_share"] != figures["dcc2_high_level_share"]

    refused = command("inspect", str(RUN), "--graph", "1797")
    assert refused.code == 2
    assert "0 to 1796" in refused.err


def test_a_large_graph_is_drawn_in_part(command):
    keys = "csbm.nodes 400 gnn.layer_type dccconv gnn.layers_mp 1 csbm.classes 2"
    assert command(*TRAIN, *keys.split()).code == 0
    _, charts = inspect(command)
    assert "300 of 400 nodes" in charts["dcc1_prototypes"]
