"""Times whole grids, start-up included, against stock GraphGym and plain and compiled PyG loops.

    python benchmarks/grids.py --data datasets [--only cora mutag] [--json grids.json]

Our command trains the whole grid. A peer trains a sample, and each epoch that it did not train is
charged at the sample's median epoch time. That leaves out the peer's set-up for later seeds.
"""

import argparse
import csv
import itertools
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import Any

import yaml
from workloads import SHARED, WORKLOADS, Workload

PEERS = Path(__file__).resolve().parent / "peers"
CORES = len(os.sched_getaffinity(0))


def run(*words: object, threads: int = 1, folder: Path | None = None) -> str:
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def write_config(path: Path, keys: dict[str, Any]) -> Path:
    tree: dict[str, Any] = {}
    for key, value in keys.items():
        group, _, name = key.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    path.write_text(yaml.safe_dump(tree))
    return path


class Bench:
    """One workload's files, and the ways to train it."""

    def __init__(self, workload: Workload, folder: Path, args: argparse.Namespace) -> None:
        self.workload, self.folder, self.device = workload, folder, args.device
        base = SHARED | workload.base
        base |= {"dataset.name": workload.dataset, "dataset.dir": str(args.data.resolve())}
        base |= {"optim.max_epoch": workload.epochs, "accelerator": args.device, "num_threads": 1}
        self.base = base | {"out_dir": str(folder / "out")}
        rows = workload.rows
        self.designs = [dict(zip(rows, v, strict=True)) for v in itertools.product(*rows.values())]
        self.sample = self.designs[: workload.sample]
        self.config = write_config(folder / "base.yaml", self.base)
        self.grid = folder / "grid.txt"
        self.grid.write_text("".join(f"{k} {k.split('.')[1]} {v}\n" for k, v in rows.items()))

    def files(self, count: int) -> list[Path]:
        designs = itertools.islice(itertools.cycle(self.sample), count)
        return [
            write_config(self.folder / f"{i}.yaml", self.base | d) for i, d in enumerate(designs)
        ]

    def warm_up(self) -> None:
        """Fills the dataset and rewiring caches, which every contender then reads."""
        run("-m", "graphgym_ext", "train", "--cfg", self.config, "optim.max_epoch", 1)

    def ours(self, checkout: Path | None = None) -> dict[str, Any]:
        out = Path(tempfile.mkdtemp(dir=self.folder))
        grid = ("grid", "--config", self.config, "--grid", self.grid, "--no-report")
        started = time.perf_counter()
        words = (*grid, "--repeat", self.workload.repeat, "out_dir", out)
        run("-m", "graphgym_ext", *words, folder=checkout)
        seconds = time.perf_counter() - started
        rows = list(csv.DictReader(next(out.glob("*/agg/runs.csv")).open()))
        sampled = [row for row in rows if row["seed"] == "0" and self._in_sample(row)]
        return {
            "seconds": seconds,
            "test": mean(float(row["test"]) for row in sampled),
            "params": mean(int(row["params"]) for row in sampled),
            "epoch_ms": 1e3 * mean(float(row["time_s"]) for row in rows) / self.workload.epochs,
        }

    def stock(self, jobs: int) -> dict[str, Any]:
        files, threads = self.files(max(jobs, len(self.sample))), max(1, CORES // jobs)

        def one(file: Path) -> tuple[float, dict[str, Any]]:
            started = time.perf_counter()
            out = run(PEERS / "stock.py", "--cfg", file, "num_threads", threads, threads=threads)
            return time.perf_counter() - started, json.loads(out.splitlines()[-1])[0]

        with ThreadPoolExecutor(jobs) as pool:
            walls, runs = zip(*pool.map(one, files), strict=True)
        design = mean(walls) + (self.workload.repeat - 1) * self._steady(runs)
        seconds = design * len(self.designs) / min(jobs, len(self.designs))
        return self._summary(seconds, runs) | {"jobs": jobs}

    def plain(self, jobs: int, *flags: str) -> dict[str, Any]:
        files, threads = self.files(len(self.sample)), max(1, CORES // jobs)
        options = ("--device", self.device, "--threads", threads, *flags)

        def one(_: int) -> list[dict[str, Any]]:
            out = run("-m", "peers.plain", *files, *options, threads=threads, folder=PEERS.parent)
            return json.loads(out.splitlines()[-1])

        started = time.perf_counter()
        with ThreadPoolExecutor(jobs) as pool:
            runs = [found for job in pool.map(one, range(jobs)) for found in job]
        wall, steady = time.perf_counter() - started, self._steady(runs)
        # Designs outside the sample differ only in numbers, so they are charged no compile time.
        left = (len(self.designs) * self.workload.repeat - len(runs)) / jobs
        warm_up = (sum(sum(one["epochs"]) for one in runs) - len(runs) * steady) / jobs
        extra = {"warm_up": max(0.0, warm_up), "jobs": jobs}
        return self._summary(wall + left * steady, runs) | extra

    def _steady(self, runs: Any) -> float:
        return mean(median(one["epochs"]) for one in runs) * self.workload.epochs

    def _summary(self, seconds: float, runs: Any) -> dict[str, Any]:
        scores = {key: mean(one[key] for one in runs) for key in ("test", "params")}
        return {"seconds": seconds, **scores}

    def _in_sample(self, row: dict[str, str]) -> bool:
        def same(text: str, value: Any) -> bool:
            return text == value if isinstance(value, str) else float(text) == value

        return any(all(same(row[k.split(".")[1]], v) for k, v in d.items()) for d in self.sample)


def measure(name: str, args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(WORKLOADS[name], Path(folder), args)
        bench.warm_up()
        peers = {"a": bench.stock, "b": bench.plain, "c": lambda n: bench.plain(n, "--compile")}
        contenders = {"ours": bench.ours, "before": lambda: bench.ours(args.before)} | {
            key: lambda peer=peer: min(map(peer, args.jobs), key=lambda found: found["seconds"])
            for key, peer in peers.items()
        }
        row: dict[str, Any] = {"workload": name, "runs": len(bench.designs) * bench.workload.repeat}
        keys = ["ours", *args.peers, *["before"] * bool(args.before)]
        trials = [{key: contenders[key]() for key in keys} for _ in range(args.trials)]
        return row | {key: [trial[key] for trial in trials] for key in keys}


def spread(values: list[float], unit: str = "", digits: int = 1) -> str:
    """Returns the median and, if there are several values, their range."""
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, median, max))
    return f"{middle}{unit}" + f" ({low} to {high})" * (len(values) > 1)


def table_row(row: dict[str, Any]) -> str:
    """A ratio is between timings of the same turn."""
    ours = [trial["seconds"] for trial in row["ours"]]
    size = f"{row['runs']} x {WORKLOADS[row['workload']].epochs}"
    cells, keys = [row["workload"], size, spread(ours, " s")], ("a", "b", "c", "before")
    for key in keys:
        ratios = [peer["seconds"] / own for peer, own in zip(row.get(key, []), ours, strict=False)]
        cells.append(spread(ratios, "x") if ratios else "")
    if "before" in row:
        turns = zip(row["before"], row["ours"], strict=True)
        cells[-1] += "; an epoch " + spread([b["epoch_ms"] / o["epoch_ms"] for b, o in turns], "x")
    scores = (f"{100 * row[key][0]['test']:.0f}" for key in ("ours", *keys) if key in row)
    return f"| {' | '.join(cells)} | {', '.join(scores)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=Path("datasets"), help="dataset.dir")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    add("--peers", nargs="*", choices=["a", "b", "c"], default=["a", "b", "c"])
    add("--jobs", nargs="+", type=int, help="numbers of processes to try for each peer")
    add("--trials", type=int, default=1, help="timings of each cell, taken in turns")
    add("--before", type=Path, help="a checkout of an earlier commit, to time as well")
    add("--json", type=Path, help="also write the results to this file")
    args = parser.parse_args()
    args.only = args.only or [n for n in WORKLOADS if args.device == "cuda" or n != "cora-1000"]
    args.jobs = args.jobs or ([CORES] if args.device == "cpu" else [4, 8, 16])
    print("| workload | runs x epochs | ours | (a) | (b) | (c) | before | test scores |")
    print("|---" * 8 + "|")
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for name in args.only:
            rows.append(measure(name, args))
            print(table_row(rows[-1]), flush=True)
            if args.json:
                machine = {"device": args.device, "cores": CORES, "platform": platform.platform()}
                args.json.write_text(json.dumps(machine | {"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
