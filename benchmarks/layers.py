"""Times users' layers: PyG's convolutions with no annotation, here and in a plain PyG loop.

    python benchmarks/layers.py --data datasets [--datasets Cora ...] [--only GCNConv ...]

A time is that of an epoch with its evaluation, in CPU milliseconds on one thread: the median of
each trial, and then the median and range of the trials. Set-up is what our first run adds once.
"""

import argparse
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from peers import plain

# isort: split
from torch_geometric.graphgym import register
from users.convolutions import CONVOLUTIONS, Layer
from workloads import GRAPH, NODE, SHARED

from graphgym_ext.config.template import resolve
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.runner.loader import load_data
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.train.loop import Cohort

TWINS = {name: name.lower() for name in ("GCNConv", "SAGEConv", "GATConv", "GINConv")}
GRAPHS = ("PROTEINS", "NCI1", "ENZYMES", "MUTAG")


def ours(keys: dict, epochs: int) -> tuple[float, float, str]:
    """Returns an epoch's time, the rest of the run's, and its path."""
    times, epoch, config = [], Cohort._epoch, resolve(keys | {"optim.max_epoch": 200})

    def timed(cohort: Cohort, number: int) -> None:
        started = time.process_time()
        epoch(cohort, number)
        times.append(time.process_time() - started)
        paths.append("plain" if cohort.captures is None else "captured")
        if number == epochs:
            raise KeyboardInterrupt

    paths, started, Cohort._epoch = [], time.process_time(), timed
    try:
        [result] = train_runs([RunSpec("run", config, 0, 0)], "cpu")
        raise SystemExit(result.record.error)
    except KeyboardInterrupt:
        steady = median(times[-epochs // 2 :])
        return steady, time.process_time() - started - steady * (epochs + 1), paths[-1]
    finally:
        Cohort._epoch = epoch


def theirs(keys: dict, name: str) -> float:
    marks = []
    config = resolve(keys | {"optim.max_epoch": 4})
    plain.train(
        config, "cpu", False, lambda *_: marks.append(time.process_time()), CONVOLUTIONS[name]
    )
    return median(b - a for a, b in pairwise(marks))


def spread(values: list[float], unit: str = "") -> str:
    return f"{median(values):.1f}{unit} ({min(values):.1f} to {max(values):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=Path("datasets"), help="dataset.dir")
    add("--datasets", nargs="+", default=["Cora"])
    add("--only", nargs="+", choices=CONVOLUTIONS, default=list(CONVOLUTIONS))
    add("--trials", type=int, default=3)
    args = parser.parse_args()
    print("| dataset | layer | path | ms | set-up, s | to its twin | sooner than plain PyG |")
    print("| --- " * 7 + "|")
    for dataset in args.datasets:
        base = SHARED | (GRAPH if dataset in GRAPHS else NODE)
        base |= {"dataset.name": dataset, "dataset.dir": str(args.data), "accelerator": "cpu"}
        load_data(resolve(base))
        epochs, gains = 10 if dataset in GRAPHS else 20, []
        for name in args.only:
            register.layer_dict["mine"] = partial(Layer, name)
            keys, runs, twins, loops = base | {"gnn.layer_type": "mine"}, [], [], []
            for _ in range(args.trials):
                runs.append(ours(keys, epochs))
                loops.append(theirs(base, name) / runs[-1][0])
                if name in TWINS:
                    twins.append(
                        runs[-1][0] / ours(base | {"gnn.layer_type": TWINS[name]}, epochs)[0]
                    )
            cells = [dataset, name, runs[0][2], spread([1e3 * run[0] for run in runs])]
            cells += [f"{runs[0][1]:.1f}", spread(twins, "x") if twins else "", spread(loops, "x")]
            print("|", " | ".join(cells), "|", flush=True)
            gains += [median(loops)] * (runs[0][2] != "plain")
        share = f"{len(gains)} of {len(args.only)}"
        print(f"| {dataset} | {share} | fast | | | | {spread(gains or [0], 'x')} |")


if __name__ == "__main__":
    main()
