"""Measures the time and memory of training each design of a grid on a CPU.

An epoch is a training step and an evaluation; a run's set-up is shared among its epochs. Memory
is the peak of the tensors that a run allocates, beyond its data.
"""

import argparse
import statistics
import time
from itertools import accumulate
from pathlib import Path

from torch.profiler import profile

from graphgym_ext.cli.options import add_overrides
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import Config
from graphgym_ext.runner.runs import RunSpec, check_design, train_runs
from graphgym_ext.study import expand

CONFIGS = Path(__file__).parents[1] / "configs"


def train(config: Config, epochs: int) -> float:
    """Returns the CPU seconds of an epoch."""
    config = resolve(config, {"optim.max_epoch": epochs, "train.patience": 0})
    start = time.process_time()
    (result,) = train_runs([RunSpec("timed", config, 0, 0)], "cpu")
    if result.record.status != "ok":
        raise SystemExit(result.record.error)
    return (time.process_time() - start) / epochs


def peak_bytes(config: Config) -> int:
    with profile(profile_memory=True) as profiler:
        train(config, 3)
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=CONFIGS / "ledf" / "base.yaml")
    parser.add_argument("--grid", type=Path, default=CONFIGS / "grids" / "ledf_cost.txt")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--repeat", type=int, default=3)
    add_overrides(parser)
    args = parser.parse_args()

    print("| design | loading and rewiring, s | epoch, median ms | range | peak MB |")
    print("|---" * 5 + "|")
    for design in expand(args.config, args.grid, args.opts).designs:
        start = time.process_time()
        check_design(design.config)
        loading = time.process_time() - start
        train(design.config, 1)  # Builds the operators that all runs on this data share.
        times = [1e3 * train(design.config, args.epochs) for _ in range(args.repeat)]
        name = " ".join(map(str, design.aliases.values()))
        print(
            f"| {name} | {loading:.1f} | {statistics.median(times):.1f} "
            f"| {min(times):.1f}-{max(times):.1f} | {peak_bytes(design.config) / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
