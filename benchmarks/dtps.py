"""Times DTPS against scikit-learn's brute-force neighbours, by default at ogbn-arxiv's size.

Each measurement runs in a fresh process, so that its extra memory is its own.
"""

import argparse
import json
import multiprocessing
import os
import platform
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil


def measure(method: str, device: str, args: argparse.Namespace) -> dict[str, float]:
    import torch
    from sklearn.neighbors import NearestNeighbors
    from torch_geometric.data import Data

    from graphgym_ext.transforms import DTPS

    def run(data: Data) -> None:
        if method == "scikit-learn":
            NearestNeighbors(n_neighbors=args.k, algorithm="brute").fit(data.x.numpy()).kneighbors()
        else:
            DTPS(args.k, similarity=method)(data)
        if device == "cuda":
            torch.cuda.synchronize()

    def graph(nodes: int) -> Data:
        edge_index = torch.randint(nodes, (2, args.degree * nodes))
        return Data(torch.randn(nodes, args.features), edge_index).to(device)

    torch.manual_seed(0)
    run(graph(1000))  # Loads libraries and starts their threads.
    data = graph(args.nodes)
    before = psutil.Process().memory_info().rss
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    wall, cpu = time.perf_counter(), time.process_time()
    run(data)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if platform.system() == "Darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    if device == "cuda":
        peak = torch.cuda.max_memory_allocated()
    return {"seconds": wall, "cpu_seconds": cpu, "extra_mb": (peak - before) / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=169_343)
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--degree", type=int, default=14, help="original edges a node")
    parser.add_argument("--k", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where DTPS runs")
    parser.add_argument("--similarity", nargs="+", choices=["lsc", "cosine"], default=["lsc"])
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    args = parser.parse_args()
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)

    rows = []
    context = multiprocessing.get_context("spawn")
    print("| method | device | median s | range s | CPU s | extra MB | speed-up |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        devices = {"scikit-learn": "cpu"} | dict.fromkeys(args.similarity, args.device)
        turns = [  # In turns, since a shared machine's speed drifts.
            {
                name: pool.submit(measure, name, device, args).result()
                for name, device in devices.items()
            }
            for _ in range(args.repeat)
        ]
        for method, device in devices.items():
            runs = [turn[method] for turn in turns]
            row = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            rows.append({"method": method, "device": device, **row, "runs": runs})
            rows[-1]["speed_up"] = speed_up = rows[0]["seconds"] / row["seconds"]
            times = [run["seconds"] for run in runs]
            print(
                f"| {method} | {device} | {row['seconds']:.2f} "
                f"| {min(times):.2f}-{max(times):.2f} | {row['cpu_seconds']:.2f} "
                f"| {row['extra_mb']:.0f} | {speed_up:.1f}x |",
                flush=True,
            )
    if args.json:
        report = {"settings": vars(args), "machine": platform.platform(), "rows": rows}
        args.json.write_text(json.dumps(report, indent=2, default=str))


if __name__ == "__main__":
    main()
