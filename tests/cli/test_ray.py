import importlib.util
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from torch_geometric.nn import GCNConv

from graphgym_ext import study
from graphgym_ext.data.builtin import CSBM

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

ROWS = "gnn.layer_type layer [mine,gcnconv]\ngnn.dropout drop [0,0.5]\n"


@pytest.fixture
def cluster(monkeypatch):
    script = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
    with subprocess.Popen(
        script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as nodes:
        address = next(line.split()[1] for line in nodes.stdout if line.startswith("address"))
        assert address.startswith("127.0.0.1:")
        monkeypatch.setenv("RAY_ADDRESS", address)
        yield nodes


def test_losing_a_node_changes_no_result(cluster, start, command, grid_args, plugin, runs):
    # The doomed node stops in the middle of a run. The other waits, so that it does get one.
    args = plugin(
        "if 'DOOMED_NODE' in os.environ: Path('stuck').write_text(__file__); time.sleep(600)",
        "while not Path('stuck').exists(): time.sleep(0.05)",
    )
    args = grid_args(ROWS, *args, "--repeat", 3)
    running = start(*args, "--executor", "ray")
    running.until(lambda: Path("stuck").exists() or not running.process.is_alive())
    print("kill", file=cluster.stdin, flush=True)
    assert running.wait().code == 0, running.err
    assert "nodes: 2, CPU workers: 2" in running.out
    assert Path(Path("stuck").read_text()).parent != Path.cwd(), "the plugin was not sent"

    assert command(*args, "out_dir", "local").code == 0
    assert list(runs()["status"]) == ["ok"] * 12
    assert runs().equals(runs("local/base_grid_g"))


def test_classes_and_graphs_from_python_reach_a_cluster(cluster, start, command, runs):
    Path("lab").mkdir()
    Path("lab/gain.py").write_text("GAIN = 2.0")
    Path("lab/nets.py").write_text("""
from torch_geometric.nn import SAGEConv

class Mine(SAGEConv):
    def forward(self, x, edge_index):
        from gain import GAIN
        return GAIN * super().forward(x, edge_index)
""")

    def study_on(executor):
        sys.path.insert(0, str(Path("lab").resolve()))
        from nets import Mine

        rows = {"gnn.layer_type": [Mine, lambda i, o: GCNConv(i, o)]}
        graph = CSBM(nodes=60, features=8).sample()
        study.grid("base.yaml", rows, 2, graph, name=executor, executor=executor, report=False)
        sys.exit(0)

    for executor in ("ray", "local"):
        done = command(before=partial(study_on, executor))
        assert done.code == 0, done.err
    assert list(runs("results/ray")["status"]) == ["ok"] * 4
    assert runs("results/ray").equals(runs("results/local"))


def test_paused_trials_travel(cluster, command, tune_args, outcome, plugin):
    args = tune_args("gnn.layer_type layer [mine]", *plugin("open('passes', 'a').write('.')"))
    passes = []
    for executor in ("ray", "local"):
        done = command(*args, "--executor", executor, "out_dir", executor)
        assert done.code == 0, done.err
        passes.append(len(Path("passes").read_text()))
        Path("passes").unlink()
    assert outcome("ray") == outcome("local") and passes[0] == passes[1]
