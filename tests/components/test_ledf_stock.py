"""The LEDF head under GraphGym's own loader, Lightning loop and logs."""

import json

import pytest
import torch
from torch_geometric.graphgym.config import cfg, set_cfg
from torch_geometric.graphgym.model_builder import create_model
from torch_geometric.graphgym.train import GraphGymDataModule, train
from torch_geometric.graphgym.utils.comp_budget import params_count

import graphgym_ext  # noqa: F401

KEYS = """accelerator cpu dataset.name CSBM csbm.nodes 300 csbm.homophily 0.9 gnn.head ledf
    gnn.layers_post_mp 1 optim.max_epoch 25 optim.base_lr 0.02 train.enable_ckpt False"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "keys", ["gnn.layer_type gcnconv", "gnn.layers_mp 0 csbm.classes 2", "model.type gcn"]
)
def test_stock_training_learns(keys, tmp_path):
    set_cfg(cfg)
    cfg.merge_from_list(f"{KEYS} {keys}".split())
    cfg.out_dir = cfg.run_dir = cfg.dataset.dir = str(tmp_path)
    torch.manual_seed(0)
    data, model = GraphGymDataModule(), create_model()
    cfg.params = params_count(model)
    train(model, data, trainer_config={"enable_progress_bar": False, "enable_model_summary": False})
    scores = json.loads((tmp_path / "test" / "stats.json").read_text())
    assert scores.get("auc", scores["accuracy"]) > 0.85


def test_stock_training_refuses_agmixup_rather_than_ignore_it(tmp_path):
    set_cfg(cfg)
    cfg.merge_from_list([*KEYS.split(), "agmixup.enable", "True", "dataset.dir", str(tmp_path)])
    with pytest.raises(ValueError, match="agmixup"):
        GraphGymDataModule()
    set_cfg(cfg)
