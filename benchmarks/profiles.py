"""Says where the time of one of the timed grids goes: in Python, and in operators or kernels.

    python benchmarks/profiles.py cora-1000 --data datasets [--device cuda] [KEY VALUE ...]

The grid trains in this process three times: plainly, which fills every cache, then under Python's
profiler, and then, with few epochs, under PyTorch's.
"""

import argparse
import cProfile
import io
import pstats
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from grids import Bench
from workloads import WORKLOADS

from graphgym_ext.cli import main as command


def train(bench: Bench, words: list[str]) -> float:
    grid = ["grid", "--config", bench.config, "--grid", bench.grid, "--no-report", "--workers", 0]
    grid += ["--repeat", bench.workload.repeat, "out_dir", tempfile.mkdtemp(dir=bench.folder)]
    started = time.perf_counter()
    with redirect_stdout(io.StringIO()) as said:
        if command([*map(str, grid), *words]):
            raise SystemExit(said.getvalue())
    return time.perf_counter() - started


def in_python(bench: Bench, args: argparse.Namespace) -> None:
    with cProfile.Profile() as profile:
        seconds = train(bench, args.words)
    print(f"Under Python's profiler: {seconds:.1f} s. Seconds in all, seconds alone, calls:")
    stats = pstats.Stats(profile).stats
    ours = [key for key in stats if "graphgym_ext" in key[0]]
    inclusive = sorted(ours, key=lambda key: -stats[key][3])[: 3 * args.rows]
    for key in (*inclusive, *sorted(stats, key=lambda key: -stats[key][2])[: args.rows]):
        _, calls, alone, total, _ = stats[key]
        print(f"{total:7.2f} {alone:6.2f} {calls:8} {Path(key[0]).stem}.{key[2][:60]}")


def in_operators(bench: Bench, args: argparse.Namespace) -> None:
    from torch import profiler

    on_gpu, epochs = args.device == "cuda", max(1, bench.workload.epochs // 10)
    kind = profiler.ProfilerActivity.CUDA if on_gpu else profiler.ProfilerActivity.CPU
    with profiler.profile(activities=[kind]) as profile:
        train(bench, [*args.words, "optim.max_epoch", str(epochs)])
    rows = [
        (event.self_device_time_total if on_gpu else event.self_cpu_time_total, event)
        for event in profile.key_averages()
    ]
    total = sum(micros for micros, _ in rows)
    print(f"Operators of {epochs} epochs: {total / 1e6:.2f} s. Share, microseconds each, calls:")
    for micros, event in sorted(rows, key=lambda row: -row[0])[: args.rows]:
        name = event.key.replace("at::native::", "").replace("(anonymous namespace)::", "")
        print(f"{micros / total:6.1%} {micros / event.count:8.1f} {event.count:7} {name[:150]}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    add("words", nargs="*", metavar="KEY VALUE")
    add("--data", type=Path, default=Path("datasets"), help="dataset.dir")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--rows", type=int, default=25, help="lines of each table")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(WORKLOADS[args.workload], Path(folder), args)
        print(f"{args.workload}, with start-up: {train(bench, args.words):.1f} s", flush=True)
        in_python(bench, args)
        in_operators(bench, args)


if __name__ == "__main__":
    main()
