"""DCC and the pooler under GraphGym's own loader, Lightning loop and logs."""

import json

import pytest
import torch
from torch_geometric.graphgym.config import cfg, set_cfg
from torch_geometric.graphgym.model_builder import create_model
from torch_geometric.graphgym.train import GraphGymDataModule, train
from torch_geometric.graphgym.utils.comp_budget import params_count

import graphgym_ext  # noqa: F401

COMMON = "accelerator cpu gnn.layers_post_mp 1 train.enable_ckpt False dcc.prototypes 4"
NODES = "dataset.name CSBM csbm.nodes 300 csbm.homophily 0.9 gnn.head node optim.max_epoch 25"
GRAPHS = "dataset.name DigitGraphs dataset.task graph train.batch_size 64 optim.max_epoch 2"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("keys", "floor"),
    [
        (f"{NODES} gnn.layer_type dccconv dcc.conv gcnconv", 0.8),
        (f"{GRAPHS} gnn.stage_type adc gnn.head sinkhorn dcc.assignment dmon", 0.3),
    ],
    ids=["nodes", "graphs"],
)
def test_stock_training_learns(keys, floor, tmp_path):
    set_cfg(cfg)
    cfg.merge_from_list(f"{COMMON} {keys}".split())
    cfg.out_dir = cfg.run_dir = cfg.dataset.dir = str(tmp_path)
    torch.manual_seed(0)
    data, model = GraphGymDataModule(), create_model()
    cfg.params = params_count(model)
    start = {name: p.clone() for name, p in model.named_parameters() if "prototypes" in name}
    train(model, data, trainer_config={"enable_progress_bar": False, "enable_model_summary": False})
    assert json.loads((tmp_path / "test" / "stats.json").read_text())["accuracy"] > floor
    assert len(start) == 2
    assert not any(torch.equal(p, model.get_parameter(name)) for name, p in start.items())
