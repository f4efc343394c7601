"""Peer (a): one run under stock GraphGym's public API. Prints its epoch times and score as JSON.

The plugin is imported for its datasets and components. The loop, layers and logging are stock's.
"""

import json
import time
from itertools import pairwise
from pathlib import Path

import pytorch_lightning
import torch
from torch_geometric import seed_everything
from torch_geometric.graphgym.cmd_args import parse_args
from torch_geometric.graphgym.config import cfg, dump_cfg, load_cfg, set_out_dir, set_run_dir
from torch_geometric.graphgym.model_builder import create_model
from torch_geometric.graphgym.train import GraphGymDataModule, train
from torch_geometric.graphgym.utils.comp_budget import params_count
from torch_geometric.graphgym.utils.device import auto_select_device

import graphgym_ext  # noqa: F401


def main() -> None:
    args = parse_args()
    load_cfg(cfg, args)
    set_out_dir(cfg.out_dir, args.cfg_file)
    torch.set_num_threads(cfg.num_threads)
    dump_cfg(cfg)
    set_run_dir(cfg.out_dir)
    seed_everything(cfg.seed)
    auto_select_device()
    data, model = GraphGymDataModule(), create_model()
    cfg.params = params_count(model)

    starts: list[float] = []

    def on_epoch(*_: object) -> None:
        starts.append(time.perf_counter())

    pytorch_lightning.LightningModule.on_train_epoch_start = on_epoch
    train(model, data, logger=True, trainer_config={"enable_progress_bar": False})
    # Stock tests only the last epoch's weights.
    last = json.loads(Path(cfg.run_dir, "test", "stats.json").read_text().splitlines()[-1])
    times = [later - earlier for earlier, later in pairwise(starts)]
    score = last["auc" if cfg.metric_best == "auc" else "accuracy"]
    print("\n" + json.dumps([{"epochs": times, "test": score, "params": cfg.params}]))


if __name__ == "__main__":
    main()
