"""Time and peak memory to read and prepare users' tables, as rows and categories grow.

python benchmarks/reading.py [--trials 3]
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from graphgym_ext.config.template import resolve
from graphgym_ext.data import folder, formats  # noqa: F401  Imports are not timed.
from graphgym_ext.runner.loader import load_data

TABLES = [(20_000, 500), (200_000, 500), (200_000, 5_000), (200_000, 50_000), (2_000_000, 5_000)]
MOLECULES = [2_000, 20_000]


def write_graph(path: Path, rows: int, categories: int) -> dict:
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.normal(size=(rows, 8)).round(3)).add_prefix("f")
    nodes["f0"] = nodes["f0"].mask(rng.random(rows) < 0.1)
    nodes["id"] = "u" + pd.Series(range(rows)).astype(str)
    nodes["label"] = rng.choice(["free", "plus", "pro"], rows)
    nodes["shop"] = rng.integers(categories, size=rows)
    nodes.to_csv(path / "nodes.csv", index=False)
    ends = nodes["id"].to_numpy()[rng.integers(rows, size=(3 * rows, 2))]
    edges = pd.DataFrame(ends, columns=["source", "target"]).assign(
        weight=rng.integers(1, 9, 3 * rows)
    )
    edges.to_csv(path / "edges.csv", index=False)
    return {"dataset.name": str(path), "dataset.category_columns": ["shop"]}


def write_molecules(path: Path, rows: int) -> dict:
    rng = np.random.default_rng(0)
    pieces = rng.choice(["C", "N", "CO", "c1ccccc1", "C1CCOC1", "C(=O)", "c1ccncc1C"], (rows, 8))
    table = {"smiles": list(map("".join, pieces)), "label": rng.integers(2, size=rows)}
    pd.DataFrame(table).to_csv(path / "molecules.csv", index=False)
    return {"dataset.name": str(path / "molecules.csv"), "dataset.skip_invalid_smiles": True}


def measure(keys: dict) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        config = resolve({"dataset.format": "files", "dataset.cache_dir": cache} | keys)
        before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        load_data(config)
        seconds = time.process_time() - started
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    trials = parser.parse_args().trials
    jobs = {f"{r:,} nodes, {c:,} categories": (write_graph, r, c) for r, c in TABLES}
    jobs |= {f"{rows:,} molecules": (write_molecules, rows) for rows in MOLECULES}
    print("| input | CPU seconds | added peak memory, MB |\n| --- | --- | --- |")
    # Each job gets a new process, so that none sees another's peak.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, (write, *sizes) in jobs.items():
            with tempfile.TemporaryDirectory() as path:
                keys = pool.apply(write, (Path(path), *sizes))
                seconds, memory = zip(
                    *(pool.apply(measure, (keys,)) for _ in range(trials)), strict=True
                )
            times = f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
            print(f"| {name} | {times} | {statistics.median(memory):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
