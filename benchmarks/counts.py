"""The work that a GPU would do, counted under the tests' stand-in. It needs no card.

python benchmarks/counts.py --data DIR [--profile]

A launch is a Triton kernel, or an operator that writes memory.
Its bytes are those of its arguments and results.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from graphgym_ext.config.template import resolve
from graphgym_ext.runner.cohorts import RunSpec, build_cohort
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train.loop import Cohort

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/train/gpu"))
import stand_in

CARD = torch.device("cuda", 0)
GCN = {"dataset.name": "Cora", "model.type": "gcn", "gnn.dim_inner": 128, "gnn.dropout": 0.5}
GCN |= {"gnn.batchnorm": False, "gnn.l2norm": False, "backbone.input_dropout": 0.5}
GIN = {"dataset.name": "PROTEINS", "dataset.split_mode": "cv-stratifiedkfold-10"}
GIN |= {"train.batch_size": 32, "gnn.layers_pre_mp": 1, "gnn.layers_mp": 4, "gnn.dim_inner": 64}
GIN |= {"gnn.stage_type": "skipsum", "gnn.layer_type": "ginconv", "gnn.l2norm": False}
GIN |= {"gnn.dropout": 0.2}
ADC = GIN | {"gnn.stage_type": "adc", "gnn.layers_mp": 3, "model.graph_pooling": "sinkhorn"}
MODELS = {
    "GCN, Cora": GCN,
    "GCN + LEDF, Cora": GCN | {"gnn.head": "ledf", "dtps.k": 2},
    "GIN, PROTEINS": GIN,
    "ADC-GNN + pooler, PROTEINS": ADC,
}


def specs(keys: dict, runs: int) -> list[RunSpec]:
    config = resolve(keys)
    return [RunSpec(f"run{repeat}", config, repeat, repeat) for repeat in range(runs)]


def launches(keys: dict, runs: int) -> list[list[tuple[str, int]]]:
    """Returns the launches of the median training step, and of the end of an epoch."""
    with stand_in.cuda(unordered=False) as machine:
        cohort = build_cohort(specs(keys, runs), "stacked", CARD)
        shapes = cohort.feed.plan(0)
        step = sorted(range(len(shapes)), key=lambda i: shapes[i] and shapes[i].rows)[
            len(shapes) // 2
        ]
        cohort.step.fill_(step)
        logs = []
        for work in (
            lambda: cohort._train_step(shapes[step], True),
            lambda: cohort._end_epoch(True),
        ):
            work()  # Fills the caches, and checks the kernels.
            machine.log = []
            work()
            logs.append(machine.log)
            machine.log = None
        return logs


def padding(keys: dict, runs: int) -> tuple[float, float, int]:
    """Returns padded over real nodes in training and in evaluation, and the number of shapes."""
    with stand_in.cuda():
        feed = build_cohort(specs(keys | {"gnn.dim_inner": 4}, runs), "stacked", CARD).feed
        shapes = [shape for epoch in range(20) for shape in feed.plan(epoch)]
    sizes = feed.store.axes[0].sizes
    real = [
        np.mean([sizes[torch.cat(parts(r.split))].sum() for r in feed.runs])
        for parts in (lambda s: [s.train], lambda s: [s.val, s.test])
    ]
    evaluated = sum(inputs.shared["num_nodes"] for inputs, _ in feed.evaluation)
    return (
        sum(shape.rows[0] for shape in shapes) / 20 / real[0],
        evaluated / real[1],
        len(set(shapes)),
    )


def idle_share(keys: dict, runs: int) -> float:
    """Returns the run-epochs computed over those that the runs needed. A CPU stacks them alike."""
    computed, epoch = [], Cohort._epoch
    Cohort._epoch = lambda self, number: (computed.append(len(self.runs)), epoch(self, number))
    results = list(train_runs(specs(keys | {"train.path": "stacked"}, runs), "cpu"))
    Cohort._epoch = epoch
    return sum(computed) / sum(result.record.epochs for result in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--profile", action="store_true", help="list each step's operators")
    parser.add_argument("--only", default="", help="the models whose names hold this")
    args = parser.parse_args()
    where = {"dataset.dir": args.data}
    print("| model | launches: step / end of epoch | MB a run: step / end of epoch |")
    print("| --- | --- | --- |")
    for name in filter(lambda name: args.only in name, MODELS):
        logs = launches(MODELS[name] | where, args.runs)
        moved = (f"{sum(size for _, size in log) / args.runs / 1e6:,.0f}" for log in logs)
        print(f"| {name} | {' / '.join(f'{len(log):,}' for log in logs)} | {' / '.join(moved)} |")
        calls, sizes = Counter(operator for operator, _ in logs[0]), Counter()
        for operator, size in logs[0]:
            sizes[operator] += size / args.runs / 1e6
        for operator, size in sizes.most_common() if args.profile else ():
            print(f"    {operator:32} {calls[operator]:4} {size:8.1f} MB")
    if args.only:
        return
    print("\n| runs | padded / real: training, evaluation | shapes |\n| --- | --- | --- |")
    for runs in (10, 100):
        train, evaluation, shapes = padding(GIN | where, runs)
        print(f"| PROTEINS, {runs} | {train:.2f} / {evaluation:.2f} | {shapes} |")
    stopping = GCN | where | {"train.patience": 20, "gnn.dim_inner": 16}
    print(
        f"\nRun-epochs computed over those needed, 32 runs on Cora: {idle_share(stopping, 32):.2f}"
    )


if __name__ == "__main__":
    main()
