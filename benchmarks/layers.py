"""Times users' layers: PyG's convolutions with no annotation, here and in a plain PyG loop.

    python benchmarks/layers.py --data datasets [--datasets Cora ...] [--only GCNConv ...]

A time is that of an epoch with its evaluation, in CPU milliseconds on one thread: the median of
each trial, and then the median and range of the trials.
"""

import argparse
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from peers import plain

# isort: split
from grids import spread
from steps import epoch, limit, metered
from torch_geometric.graphgym import register
from users.convolutions import CONVOLUTIONS, Layer
from workloads import GRAPH, NODE, SHARED

from graphgym_ext.config.template import resolve
from graphgym_ext.runner.loader import load_data

TWINS = {name: name.lower() for name in ("GCNConv", "SAGEConv", "GATConv", "GINConv")}
GRAPHS = ("PROTEINS", "NCI1", "ENZYMES", "MUTAG")


def theirs(keys: dict, name: str) -> float:
    marks = []
    config = resolve(keys | {"optim.max_epoch": 4})
    plain.train(
        config, "cpu", False, lambda *_: marks.append(time.process_time()), CONVOLUTIONS[name]
    )
    return median(b - a for a, b in pairwise(marks))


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
    print("| dataset | layer | path | ms | of the limit | to its twin | sooner than plain PyG |")
    print("| --- " * 7 + "|")
    for dataset in args.datasets:
        base = SHARED | (GRAPH if dataset in GRAPHS else NODE)
        base |= {"dataset.name": dataset, "dataset.dir": str(args.data), "accelerator": "cpu"}
        load_data(resolve(base))
        epochs, gains = 4 if dataset in GRAPHS else 20, []
        for name in args.only:
            register.layer_dict["mine"] = partial(Layer, name)
            keys, runs, twins, loops = base | {"gnn.layer_type": "mine"}, [], [], []
            for _ in range(args.trials):
                runs.append(epoch(keys, epochs))
                loops.append(theirs(base, name) / runs[-1][0])
                if name in TWINS:
                    twins.append(
                        runs[-1][0] / epoch(base | {"gnn.layer_type": TWINS[name]}, epochs)[0]
                    )
            share = metered(keys, 1).work / median(run[0] for run in runs) / limit()
            cells = [dataset, name, runs[0][1], spread([1e3 * run[0] for run in runs])]
            cells += [f"{share:.0%}", spread(twins, "x") if twins else "", spread(loops, "x")]
            print("|", " | ".join(cells), "|", flush=True)
            gains += [median(loops)] * (runs[0][1] != "plain")
        fast = f"{len(gains)} of {len(args.only)}"
        print(f"| {dataset} | {fast} | fast | | | | {spread(gains or [0], 'x')} |")


if __name__ == "__main__":
    main()
