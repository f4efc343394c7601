import subprocess
import sys

import pytest

OTHER_PLUGIN = """
from torch_geometric.graphgym import register

def theirs(*args): ...

register.register_act("swish", theirs)
register.register_optimizer("adamW", theirs)
register.register_layer("gineconv", theirs)
register.register_node_encoder("LinearNode", theirs)
"""

CHECK = """
import importlib
from torch_geometric.graphgym import cfg, set_cfg

importlib.reload(graphgym_ext)
for _ in range(2):
    assert cfg.ledf.q1 != 3
    cfg.merge_from_file("config.yaml")
    assert cfg.ledf.q1 == 3
    set_cfg(cfg)
assert register.act_dict["swish"] is register.layer_dict["gineconv"] is theirs
assert "dccconv" in register.layer_dict
"""


@pytest.mark.parametrize("ours_first", [True, False])
def test_either_order_beside_another_plugin(tmp_path, ours_first):
    (tmp_path / "config.yaml").write_text("ledf: {q1: 3}\ngnn: {head: ledf}")
    parts = ["import graphgym_ext", OTHER_PLUGIN][:: 1 if ours_first else -1]
    argv = [sys.executable, "-c", "\n".join([*parts, CHECK])]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
