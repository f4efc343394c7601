"""GraphGym's three scripts, used as its own instructions use them."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

ROWS = "gnn.layers_mp l_mp [1,2]\ngnn.act act ['relu','prelu']\noptim.max_epoch epoch [3]\n"


@pytest.fixture
def script(command):
    shutil.copytree(Path(__file__).parents[2] / "run", "run")
    Path("g.txt").write_text(ROWS)

    def script(name, *argv):
        def run():
            sys.argv = [f"run/{name}", *map(str, argv)]
            runpy.run_path(sys.argv[0], run_name="__main__")

        done = command(before=run)
        assert done.code == 0, done.err
        return done

    return script


def generate(script, *more):
    script("configs_gen.py", "--config", "base.yaml", "--grid", "g.txt", *more)
    return sorted(Path("configs/base_grid_g").glob("*.yaml"))


def test_generate_train_and_aggregate_equals_the_grid_command(script, command, grid_args, runs):
    files = generate(script)
    assert files[0].name == "base-l_mp=1-act=prelu-epoch=3.yaml"
    assert yaml.safe_load(files[0].read_text())["out_dir"] == "results/base_grid_g"
    for file in files:
        script("main.py", "--cfg", file, "--repeat", 2, "--mark_done")
    assert [path.suffix for path in files[0].parent.iterdir()] == [".yaml_done"] * 4
    script("agg_batch.py", "--dir", "results/base_grid_g")
    assert len(pd.read_csv("results/base_grid_g/agg/test_best.csv")) == 4

    command(*grid_args(ROWS, "--repeat", 2, "out_dir", "direct"))
    scripted, direct = (
        runs(f"{folder}/base_grid_g").set_index("id").sort_index()[["l_mp", "act", "val", "test"]]
        for folder in ("results", "direct")
    )
    assert scripted.equals(direct)


def test_sampling_flags(script):
    Path("aliases.txt").write_text("act\n")
    files = generate(script, "--sample_alias", "aliases.txt", "--sample_num", 1)
    assert [file.name.split("-")[1] for file in files] == ["sample=act"] * 2
    shutil.rmtree("configs")
    assert len(generate(script, "--sample", "--sample_num", 3)) == 3


def test_config_budget_matches_at_the_real_widths(script, command, grid_args, runs):
    Path("wide.yaml").write_text("gnn: {dim_inner: 64, layer_type: gcnconv}")
    flags = "--config_budget", "wide.yaml", "gnn.act", "relu"
    widths = [yaml.safe_load(f.read_text())["gnn"]["dim_inner"] for f in generate(script, *flags)]
    assert widths[0] > widths[1] == 64
    assert command(*grid_args(ROWS, *flags)).code == 0
    shallow, deep = runs()["params"]
    assert deep <= shallow < 1.01 * deep


def test_a_failed_config_is_not_marked_done(command, plugin):
    args = "gnn.layer_type", "mine", "--mark_done", *plugin("raise RuntimeError")
    assert command("train", "--cfg", "base.yaml", *args).code == 1
    assert Path("base.yaml").exists()


def test_main_in_a_new_process_finds_custom_graphgym(script, plugin):
    plugin("assert cfg.gnn.skip_every == 2", "raise RuntimeError('reached')")
    Path("run/custom_graphgym").mkdir()
    Path("layers.py").rename("run/custom_graphgym/layers.py")
    Path("run/custom_graphgym/__init__.py").write_text("from .layers import *")
    keys = "gnn.layer_type", "mine", "gnn.skip_every", "2", "name_tag", "trial"
    argv = [sys.executable, "run/main.py", "--cfg", "base.yaml", *keys]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "base, seed 0, failed. RuntimeError: reached\n")
    assert "Runs: 1 failed. Table: results/base-trial/agg/runs.csv" in done.stdout
