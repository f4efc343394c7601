import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

ROWS = "gnn.layer_type layer [mine,gcnconv]\ngnn.dropout drop [0,0.5]\n"


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps the driver on loopback.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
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
