"""Times storing, aggregating and reporting a large grid of simulated runs.

    python benchmarks/report.py [--datasets 5] [--repeat 5] [--epochs 200] [--runs 10000]

The scores are made up, so this measures the bookkeeping alone.
"""

import argparse
import io
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from graphgym_ext.config.template import resolve
from graphgym_ext.results import Design, Plan, PlannedRun, ResultStore, RunRecord, RunResult

ITEMS = 1000
CHOICES = {
    "optim.base_lr": [0.001, 0.003, 0.01, 0.03, 0.1],
    "gnn.dim_inner": [16, 32, 64, 128, 256],
    "gnn.dropout": [0.0, 0.1, 0.3, 0.5, 0.7],
    "gnn.layers_mp": [2, 3, 4, 6, 8],
    "gnn.act": ["relu", "prelu"],
    "gnn.layer_type": ["gcnconv", "sageconv", "ginconv", "gatconv"],
    "gnn.head": ["node", "ledf"],
}


def make_plan(datasets, designs, repeat):
    base, planned = resolve({}), []
    points = list(itertools.islice(itertools.product(*CHOICES.values()), designs))
    for dataset, point in itertools.product(range(datasets), points):
        config, aliases = dict(base), {}
        for key, value in [("dataset.name", f"Set{dataset}"), *zip(CHOICES, point, strict=True)]:
            section, name = key.split(".")
            config[section] = config[section] | {name: value}
            aliases[name] = value
        name = "-".join(["base", *(f"{alias}={value}" for alias, value in aliases.items())])
        runs = [PlannedRun(f"{len(planned)}-{r}", r, r) for r in range(repeat)]
        planned.append(Design(name, aliases, config, runs))
    return Plan(planned)


def simulate(design, run, epochs, rng):
    level = 0.75 + 0.02 * (design.aliases["head"] == "ledf") - 0.05 * design.aliases["dropout"]
    rise = 1 - np.exp(-np.arange(epochs) / 20)
    curves = (rng.normal(level, 0.01) * rise + rng.normal(0, 0.005, (3, epochs))).round(4)
    params = design.aliases["dim_inner"] ** 2 * design.aliases["layers_mp"]
    common = {"lr": 0.01, "params": params, "time_iter": 0.0015}
    stats = {
        split: [{"epoch": e, "loss": 1 - a, **common, "accuracy": a} for e, a in enumerate(curve)]
        for split, curve in zip(("train", "val", "test"), curves.tolist(), strict=True)
    }
    best = int(curves[1].argmax())
    hits = rng.random(ITEMS) < curves[2, best]
    influence = ((hits - hits.mean()) / ITEMS).astype(np.float32)
    items = np.arange(ITEMS, dtype=np.uint16)
    arrays = {"test_item": items, "test_label": np.ones(ITEMS, np.uint8), "test_output": hits}
    np.savez_compressed(
        kept := io.BytesIO(), unit=items, influence=influence, region=items // 6, **arrays
    )
    record = RunRecord(
        *(run.id, run.seed, run.repeat, design.aliases["name"], "ok", design.config),
        **{"split_scheme": "fixed", "split_sizes": [140, 500, ITEMS], "metric": "accuracy"},
        **{"best_epoch": best, "val": curves[1, best], "test": curves[2, best], "params": params},
        **{"items": 2708, "constant": 0.3, "item_se": float(np.linalg.norm(influence))},
        time_s=rng.uniform(0.2, 0.4),
    )
    return RunResult(record, stats, predictions=kept.getvalue())


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def show(name, seconds):
    print(f"{name} {1000 * seconds[0]:.2f} ms ({1000 * seconds[1]:.2f} CPU ms) a run", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"runs": 10_000, "datasets": 5, "repeat": 5, "epochs": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="write here, and not to a temporary folder")
    args = parser.parse_args()
    plan = make_plan(args.datasets, args.runs // args.datasets // args.repeat, args.repeat)
    runs, rng = len(plan.designs) * args.repeat, np.random.default_rng(0)
    print(f"{runs:,} runs of {len(plan.designs):,} designs, {args.epochs} epochs each")

    with tempfile.TemporaryDirectory() as scratch, ResultStore(args.keep or scratch) as store:
        store.adopt(plan)
        writing = np.zeros(2)
        for _, design, run in plan.slots(store.folder):
            result = simulate(design, run, args.epochs, rng)
            start = clocks()
            store.write(result)
            writing += clocks() - start
        show("write:          ", writing / runs)
        for name in ("aggregate:      ", "aggregate again:"):
            start = clocks()
            store.aggregate()
            show(name, (clocks() - start) / runs)

        began = time.perf_counter()
        command = [sys.executable, "-m", "graphgym_ext", "report", store.folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wall, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        size = (store.folder / "report.html").stat().st_size / 1e6
        cpu = used.ru_utime + used.ru_stime
        print(f"report:          {wall:.1f} s ({cpu:.1f} CPU s), {size:.1f} MB")


if __name__ == "__main__":
    main()
