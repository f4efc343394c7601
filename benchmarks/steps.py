"""Times epochs on one CPU core, and says how near its limit they come and where their time goes.

    python benchmarks/steps.py --data datasets proteins nci1-adc [--set KEY VALUE ...]
    python benchmarks/steps.py --data datasets cora --against gnn.head ledf

An epoch has its evaluation. The limit is the rate of a large float32 product on the same core, and
the work is that of the dense and sparse products that a replay makes, padding included.
"""
# ruff: noqa: E402

import argparse
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from graphgym_ext.cli.startup import load_graphgym

load_graphgym()

import torch
import yaml
from grids import spread
from workloads import SHARED, WORKLOADS

from graphgym_ext.config.template import resolve
from graphgym_ext.runner.runs import RunSpec, train_runs
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.tape import kernels
from graphgym_ext.train.tape.calls import Call, is_sparse_product

DENSE, SPARSE = "dense products", "sparse products"
_PRODUCT_TIMES: list[float] = []


def limit() -> float:
    """Returns the most floating-point operations a second that this core has shown so far."""
    left, right, out = torch.rand(3000, 128), torch.rand(128, 256), torch.empty(3000, 256)
    for _ in range(100):
        started = time.perf_counter()
        torch.mm(left, right, out=out)
        _PRODUCT_TIMES.append(time.perf_counter() - started)
    return 2 * left.numel() * right.size(1) / min(_PRODUCT_TIMES)


def work(call: Call) -> tuple[str, int]:
    if call.name in ("mm", "addmm", "bmm"):
        return DENSE, 2 * math.prod(call.operands[-2].shape) * call.operands[-1].shape[-1]
    if is_sparse_product(call):
        return SPARSE, 2 * call.args[1].shape[0] * call.args[0].shape[1]
    return call.name, 0


class Meter:
    """The seconds of each kind of call in the replays made while it is on, and their work."""

    def __init__(self) -> None:
        self.seconds, self.work, self.calls = Counter[str](), 0, 0

    @contextmanager
    def on(self) -> Iterator[None]:
        best = kernels.best_kernel

        def timed(call: Call, constants: Any) -> kernels.Kernel:
            kernel = best(call, constants)
            function, on_arrays = (f and self._timed(f, *work(call)) for f in kernel[::2])
            return kernel._replace(function=function, on_arrays=on_arrays)

        with patch.object(kernels, "best_kernel", timed):
            yield

    def _timed(self, function: Callable, kind: str, size: int) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            out = function(*args, **kwargs)
            self.seconds[kind] += time.perf_counter() - started
            self.work, self.calls = self.work + size, self.calls + 1
            return out

        return call


class _Enough(BaseException):
    pass


def epoch(keys: dict, count: int, seed: int = 0, meter: Meter | None = None) -> tuple[float, str]:
    """Trains the start of a long run. Returns its steady epochs' median CPU seconds, and its path.

    A ``meter`` is left with the last epoch.
    """
    times, train = [], Cohort._epoch

    def timed(cohort: Cohort, number: int) -> None:
        if meter:
            meter.__init__()
        started = time.process_time()
        train(cohort, number)
        times.append(time.process_time() - started)
        if number == count:
            raise _Enough("plain" if cohort.captures is None else "captured")

    config = resolve(keys | {"optim.max_epoch": 200, "accelerator": "cpu", "num_threads": 1})
    try:
        with patch.object(Cohort, "_epoch", timed):
            [result] = train_runs([RunSpec("run", config, seed, seed)], "cpu")
    except _Enough as enough:
        return median(times[-count // 2 :]), enough.args[0]
    raise SystemExit(result.record.error)


def metered(keys: dict, count: int) -> Meter:
    meter = Meter()
    with meter.on():
        epoch(keys, count, meter=meter)
    return meter


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    add("--data", type=Path, default=Path("datasets"), help="dataset.dir")
    add("--set", nargs="*", default=[], help="keys and values for every epoch timed")
    add("--against", nargs="*", default=[], help="more of them, to time beside the rest")
    add("--trials", type=int, default=3, help="each has a seed of its own")
    add("--rows", type=int, default=4, help="kinds of call to list")
    args = parser.parse_args()
    given, other = (
        dict(zip(words[::2], map(yaml.safe_load, words[1::2]), strict=True))
        for words in (args.set, args.against)
    )
    torch.set_num_threads(1)
    print(f"The limit is {limit() / 1e9:.0f} GFLOP/s.")
    print("| workload | epoch | times the other | share of the limit | calls | time |")
    print("| --- " * 6 + "|")
    for name in args.workloads:
        workload = WORKLOADS[name]
        keys = SHARED | workload.base | {"dataset.name": workload.dataset} | given
        keys["dataset.dir"], count = str(args.data), 4 if "dataset.task" in keys else 30
        times, ratios = [], []
        for seed in range(args.trials):
            times.append(epoch(keys | other, count, seed)[0])
            ratios += [times[-1] / epoch(keys, count, seed)[0]] if other else []
        meter = metered(keys | other, count)
        total, kinds = meter.seconds.total(), meter.seconds.most_common(args.rows)
        cells = [
            name,
            spread([1e3 * t for t in times], " ms"),
            spread(ratios, "x") if other else "",
        ]
        cells += [f"{meter.work / median(times) / limit():.0%}", f"{meter.calls:,}"]
        cells.append(", ".join(f"{seconds / total:.0%} {kind}" for kind, seconds in kinds))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
