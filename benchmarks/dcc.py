"""DCC's forward and backward pass, against the same layer written with ``to_dense_batch``.

    python benchmarks/dcc.py --data datasets --device cpu --out dcc.json

Both layers have the same weights and the same GIN convolution, and their outputs are compared
first. The peer pads only what it must: its convolution and gate run on the real nodes. A repeat is
one shuffled epoch. Peak memory counts the tensors that a step allocates. The ceiling is the
speed-up that a layer would reach if assigning, pooling and lifting took no time at all.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from peers.dense_dcc import DenseDCC
from rich.console import Console
from rich.table import Table
from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv

from graphgym_ext.nn import DCCConv


class SharedParts(Module):
    """The work that padding does not touch: the convolution, the unit block and the gate."""

    def __init__(self, layer: DCCConv) -> None:
        super().__init__()
        self.conv, self.gate, self.encoder = layer.conv, layer.fusion.gate, layer.fusion.encoder

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, num_graphs: int) -> Tensor:
        units = self.encoder.block(
            self.encoder.lin(self.encoder.prototypes.repeat(num_graphs, 1, 1))
        )
        local = self.conv(x, edge_index)
        gate = F.linear(local, self.gate.weight[:, : x.size(1)], units.mean((0, 1)))
        return local.lerp(x, gate.addmm(x, self.gate.weight[:, x.size(1) :].T).sigmoid())


def step(layer: Module, batch: Batch) -> Tensor:
    x = batch.x.detach().requires_grad_()
    out = layer(x, batch.edge_index, batch.batch, num_graphs=batch.num_graphs)
    out.backward(batch.x)
    layer.zero_grad()
    return out


def clock(device: torch.device) -> float:
    if device.type == "cpu":
        return time.process_time() / torch.get_num_threads()
    torch.accelerator.synchronize(device)
    return time.perf_counter()


def milliseconds(layer: Module, batches: list[Batch], device: torch.device) -> float:
    start = clock(device)
    for batch in batches:
        step(layer, batch)
    return (clock(device) - start) * 1e3 / len(batches)


def peak_megabytes(run: Callable[..., Any], *args: Any) -> float:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run(*args)
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6


def measure(name: str, batch_size: int, args: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(0)
    device, width = torch.device(args.device), args.channels
    loader = DataLoader(TUDataset(args.data, name), batch_size, shuffle=True, drop_last=True)
    batches = [
        batch.update({"x": torch.randn(batch.num_nodes, width)}).to(device) for batch in loader
    ]
    conv = GINConv(Sequential(Linear(width, width), ReLU(), Linear(width, width)))
    ours = DCCConv(width, conv).to(device)
    layers = {"ours": ours, "dense": DenseDCC(ours)}
    outputs = [step(layer, batches[0]) for layer in layers.values()]
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
    layers["shared"] = SharedParts(ours)

    times: dict[str, list[float]] = {key: [] for key in layers}
    for _ in range(args.repeat):
        for key, layer in layers.items():
            times[key].append(milliseconds(layer, batches, device))
    row: dict[str, Any] = {"dataset": name, "batch": batch_size}
    for key, layer in layers.items():
        peaks = [peak_megabytes(step, layer, batch) for batch in batches]
        row |= {
            f"{key}_ms": statistics.median(times[key]),
            f"{key}_ms_std": statistics.pstdev(times[key]),
            f"{key}_peak_mb": max(peaks),
            f"{key}_median_mb": statistics.median(peaks),
        }
    return row | {
        "speed_up": row["dense_ms"] / row["ours_ms"],
        "ceiling": row["dense_ms"] / row["shared_ms"],
        "memory_share": row["ours_peak_mb"] / row["dense_peak_mb"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="datasets", help="the root given to TUDataset")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--datasets", nargs="+", default=["MUTAG", "PROTEINS", "DD"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 128])
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, help="write the rows here as JSON")
    args = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"  # The profiler would log each start and stop.
    torch.set_num_threads(args.threads)

    rows = [measure(name, size, args) for name in args.datasets for size in args.batch_sizes]
    table = Table(
        "dataset", "batch", "ms, ours", "ms, dense", "speed-up", "ceiling", "peak MB", "share"
    )
    for row in rows:
        table.add_row(
            row["dataset"],
            str(row["batch"]),
            *(f"{row[f'{key}_ms']:.1f} ± {row[f'{key}_ms_std']:.1f}" for key in ("ours", "dense")),
            f"{row['speed_up']:.2f}",
            f"{row['ceiling']:.2f}",
            f"{row['ours_peak_mb']:.0f} / {row['dense_peak_mb']:.0f}",
            f"{row['memory_share']:.2f}",
        )
    Console(width=100).print(table)
    if args.out:
        result = {"settings": vars(args), "torch": torch.__version__, "rows": rows}
        args.out.write_text(json.dumps(result, indent=2, default=str))


if __name__ == "__main__":
    main()
