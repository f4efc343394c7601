"""Measures false verdicts on real trainings, from `study.grid` to the report's own comparison.

    python benchmarks/verdicts_trained.py [--studies 40]

Two copies of one GNN read different halves of a generated graph's features. The halves are alike,
so neither copy is better, and any difference that is found is false.
"""

import argparse
import tempfile

import torch
from torch_geometric.data import Data

from graphgym_ext import study
from graphgym_ext.report import Study, compare

SHARED, OWN, NODES, TRAIN = 4, 3, 400, 80
SPLITS = {
    "fixed": ({}, (3, 10, 100)),
    "few-label": ({"dataset.split_mode": "random", "dataset.split": [0.1, 0.2, 0.4]}, (3, 10, 100)),
    "5-fold": ({"dataset.split_mode": "cv-kfold-5"}, (5,)),
    "repeated 5-fold": ({"dataset.split_mode": "cv-kfold-5"}, (20, 100)),
}
METRICS = ("accuracy", "auc", "mae")


class Left(torch.nn.Module):
    start = 0

    def __init__(self, hidden_channels, out_channels):
        super().__init__()
        self.own = torch.nn.Linear(SHARED + OWN, hidden_channels)
        self.neighbours = torch.nn.Linear(SHARED + OWN, hidden_channels, bias=False)
        self.out = torch.nn.Linear(hidden_channels, out_channels)

    def forward(self, x, edge_index):
        x = x[:, self.start : self.start + SHARED + OWN]
        around = torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])
        return self.out((self.own(x) + self.neighbours(around)).relu())


class Right(Left):
    start = OWN


def graph(seed, fixed, regression):
    """Nodes come in joined pairs of one class, and a fixed split's training nodes in mirrors."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (NODES // 2,), generator=generator).repeat_interleave(2)
    x = torch.randn(NODES, SHARED + 2 * OWN, generator=generator) + 0.5 * (y[:, None] - 0.5)
    nodes = torch.arange(NODES)
    data = Data(x, torch.stack([nodes, nodes ^ 1]), y=y.float() if regression else y)
    if fixed:
        # Otherwise the one training set would really favour one side.
        for start in (0, TRAIN):
            half, other = (
                slice(start + k * TRAIN // 2, start + (k + 1) * TRAIN // 2) for k in (0, 1)
            )
            data.x[other], data.y[other] = x[half].flip(1), data.y[half]
        data.train_mask, data.test_mask = nodes < TRAIN, nodes >= 2 * TRAIN
        data.val_mask = ~data.train_mask & ~data.test_mask
    return data


def study_all(split, metric, studies, folder, runs):
    """Returns one comparison for each of so many independent datasets."""
    config = SPLITS[split][0] | {
        "out_dir": str(folder),
        "dataset.task_type": "regression" if metric == "mae" else "classification",
        "metric_best": metric,
        "optim": {"max_epoch": 25, "base_lr": 0.03},
        "train.enable_ckpt": False,
        "tensorboard_agg": False,
        "accelerator": "cpu",
    }
    data = {f"g{seed}": graph(seed, split == "fixed", metric == "mae") for seed in range(studies)}
    rows = {"model.type": [Left, Right]}
    done = study.grid(config, rows, runs, data, report=False, quiet=True)
    return compare(Study(done.folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=40)
    args = parser.parse_args()
    print(f"| split | runs | studies | false: {' / '.join(METRICS)} |")
    cells = [(runs, split) for split, (_, counts) in SPLITS.items() for runs in counts]
    with tempfile.TemporaryDirectory() as folder:
        # Fewer runs come first, so that each folder only grows.
        for runs, split in sorted(cells):
            studies = args.studies if runs < 100 else max(1, args.studies // 5)
            home = f"{folder}/{split.removeprefix('repeated ')}"
            found = [study_all(split, m, studies, f"{home}-{m}", runs) for m in METRICS]
            false = " / ".join(str(sum(c.p <= 0.05 for c in own)) for own in found)
            print(f"| {split} | {runs} | {studies} | {false} |", flush=True)


if __name__ == "__main__":
    main()
