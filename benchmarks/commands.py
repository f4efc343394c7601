"""Times the commands that should be instant, and how a grid grows with ten times the work.

python benchmarks/commands.py [--device cuda] [--repeat 3]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

BASE = """
dataset: {name: CSBM}
gnn: {layer_type: gcnconv, dim_inner: 64, dropout: 0.5}
optim: {max_epoch: 20}
"""


def measure(label: str, folder: Path, repeat: int, *words: object) -> None:
    """Prints a command's wall time, and the peak memory of its largest process."""
    times, peak = [], 0
    for _ in range(repeat):
        out = [] if words[0] == "--help" else ["out_dir", tempfile.mkdtemp(dir=folder)]
        started = time.perf_counter()
        command = [sys.executable, "-m", "graphgym_ext", *map(str, words), *out]
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed")
        times.append(time.perf_counter() - started)
        peak = max(peak, usage.ru_maxrss)
    spread = f"{min(times):.2f} to {max(times):.2f}"
    print(f"| {label} | {median(times):.2f} s ({spread}) | {peak / 1024:.0f} MB |", flush=True)


def write_graphs(path: Path, count: int) -> None:
    """Saves random graphs of 30 nodes as tables."""
    path.mkdir()
    nodes, rng = range(30 * count), random.Random(0)
    features = [rng.random() for _ in nodes]
    targets = [node // 30 * 30 + rng.randrange(30) for node in [*nodes, *nodes]]
    tables = {
        "graphs": ["id,label", *(f"{graph},{graph % 2}" for graph in range(count))],
        "nodes": ["id,graph,f", *(f"{i},{i // 30},{f:.4f}" for i, f in enumerate(features))],
        "edges": ["source,target", *(f"{i % len(nodes)},{j}" for i, j in enumerate(targets))],
    }
    for name, lines in tables.items():
        (path / f"{name}.csv").write_text("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    print("| command | median time (range) | peak memory of a process |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "base.yaml").write_text(f"accelerator: {args.device}{BASE}")
        sizes = list(range(1, 101))
        (folder / "grid.txt").write_text(f"gnn.dim_inner d {sizes}\noptim.max_epoch e {sizes}\n")
        train = ("train", "--cfg", "base.yaml")
        cases: dict[str, tuple[object, ...]] = {
            "`--help`": ("--help",),
            "`--dry-run` of 10,000 designs": (
                "grid",
                "--config",
                "base.yaml",
                "--grid",
                "grid.txt",
                "--dry-run",
            ),
        }
        for nodes in (10_000, 100_000):
            cases[f"one run, {nodes:,} nodes"] = (*train, "csbm.nodes", nodes)
        for graphs in (1_000, 10_000):
            write_graphs(folder / str(graphs), graphs)
            data = (
                "dataset.format",
                "files",
                "dataset.name",
                folder / str(graphs),
                "dataset.task",
                "graph",
            )
            cases[f"one run, {graphs:,} graphs"] = (*train, *data, "optim.max_epoch", 10)
        for runs in (20, 200):
            cases[f"{runs} runs, 1,000 nodes"] = (*train, "--repeat", runs, "csbm.nodes", 1000)
        for label, words in cases.items():
            measure(label, folder, args.repeat, *words)


if __name__ == "__main__":
    main()
