from pathlib import Path


def test_components_datasets_and_keys(command, plugin):
    [layers] = [row for row in command("list", *plugin()).out.split("\ngnn.") if "dccconv" in row]
    assert layers.startswith("layer_type")
    assert "mine" in layers
    assert "DigitGraphs" in command("list", "datasets").out
    keys = command("list", "keys", "DTPS.").out
    assert "dtps.gamma" in keys
    assert "optim.base_lr" not in keys


def test_packaged_configs_are_copied_but_never_over_an_edit(command):
    assert "ledf/base.yaml" in command("list", "configs").out
    assert command("list", "configs", "--copy", "mine").code == 0
    assert command("train", "--cfg", "mine/ledf/cora_gcn.yaml", "--dry-run").code == 0
    assert command("list", "configs", "--copy", "mine").code == 0
    Path("mine/ledf/base.yaml").write_text("seed: 3")
    assert command("list", "configs", "--copy", "mine").code == 2
    assert Path("mine/ledf/base.yaml").read_text() == "seed: 3"
