"""Whether the fast paths and kernels are right on this machine, and what they gain."""

import importlib.util
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import Config
from graphgym_ext.ops import fused, references  # noqa: F401  The references declare the kernels.
from graphgym_ext.runner.cohorts import RunSpec, build_cohort
from graphgym_ext.train.lanes import Lanes
from graphgym_ext.train.spec import PathName

_NODES = {"dataset.name": "Digits", "gnn.dim_inner": 64, "gnn.dropout": 0.5, "gnn.l2norm": False}
_GRAPHS = _NODES | {"dataset.name": "DigitGraphs", "dataset.split": [0.3, 0.1, 0.6]}
_GRAPHS |= {"train.batch_size": 64, "gnn.layers_pre_mp": 1, "gnn.layer_type": "ginconv"}
_GRAPHS |= {"gnn.dim_inner": 32, "gnn.dropout": 0.2, "train.batch_order": "aligned"}
DESIGNS: dict[str, Config] = {
    "GCN + LEDF": _NODES | {"model.type": "gcn", "gnn.head": "ledf", "gnn.batchnorm": False},
    "GAT": _NODES | {"gnn.layer_type": "gatconv"},
    "links": _NODES | {"dataset.task": "link_pred", "gnn.layer_type": "gcnconv"},
    "GIN": _GRAPHS,
    "ADC-GNN + pooler": _GRAPHS | {"gnn.stage_type": "adc", "model.graph_pooling": "sinkhorn"},
}
_COMPARED_EPOCHS, _COMPARED_RUNS = 3, 2
# How far losses may be from the reference's, as a share of how far those fell.
TOLERANCE = 0.05
_STACK = {"cpu": 2, "cuda": 32}
_MOST_EPOCHS = 500
EXTRAS = {
    "borf": ["ot"],
    "rivals": ["mambapy", "pymetis"],
    "excel": ["openpyxl"],
    "molecules": ["ogb", "rdkit"],
    "ogb": ["ogb"],
    "parquet": ["pyarrow"],
    "ray": ["ray"],
    "wandb": ["wandb"],
}


@dataclass(frozen=True)
class Finding:
    """``gap`` is the distance from the plain path on a CPU, and ``seconds`` a run's epoch."""

    design: str
    path: PathName
    gap: float = torch.nan
    seconds: float = torch.nan
    error: str | None = None

    @property
    def agrees(self) -> bool:
        return self.gap <= TOLERANCE


def compare_paths(name: str, device: torch.device, seconds: float) -> Iterator[Finding]:
    """Trains one of ``DESIGNS`` on each path, and then times it for about ``seconds``."""
    config = resolve(DESIGNS[name] | {"optim.max_epoch": _MOST_EPOCHS, "optim.base_lr": 0.003})
    expected = _train(config, "plain", torch.device("cpu"), 0)[0]
    fall = (expected[:, :1] - expected).norm()
    for path in ("plain", "captured", "stacked"):
        if path == "stacked" and config["dataset"]["task"] == "link_pred":
            continue
        try:
            losses, epoch = _train(config, path, device, seconds)
            yield Finding(name, path, float((losses - expected).norm() / fall), epoch)
        except Exception as error:
            yield Finding(name, path, error=repr(error))


def _train(
    config: Config, path: PathName, device: torch.device, seconds: float
) -> tuple[Tensor, float]:
    """Returns the first runs' ``[R, epochs, 2]`` training and validation losses, and the time."""
    specs = [RunSpec(str(seed), config, seed, seed) for seed in range(_STACK[device.type])]
    groups = [specs] if path == "stacked" else [[spec] for spec in specs[:_COMPARED_RUNS]]

    def train(group: list[RunSpec]) -> Iterator[tuple[Tensor, float]]:
        cohort = build_cohort(group, path, device)
        epochs = cohort.train()
        list(islice(epochs, _COMPARED_EPOCHS))
        curves = [
            [cohort.tracker.last(part, "loss", epoch).cpu() for epoch in range(_COMPARED_EPOCHS)]
            for part in ("train", "val")
        ]
        times: list[float] = []
        end = time.perf_counter() + seconds / len(groups)
        while cohort.done < _MOST_EPOCHS and (not times or time.perf_counter() < end):
            before = cohort.seconds
            next(epochs, None)
            times.append(cohort.seconds - before)
        # The median leaves out the epochs that capture a new shape.
        losses = torch.stack([torch.stack(curve, 1) for curve in curves], 2)
        yield losses, float(torch.tensor(times).median())

    found = [result for group in groups for result in Lanes(device).run([train(group)])]
    return torch.cat([losses for losses, _ in found])[:_COMPARED_RUNS], found[-1][1]


def kernel_verdicts(device: torch.device) -> dict[str, str]:
    """Returns ``"triton"`` for each kernel that is right here, and otherwise what is wrong."""
    return {name: kernel.verdict(device) for name, kernel in fused.KERNELS.items()}


def missing_extras() -> dict[str, list[str]]:
    """Returns the packages that each extra lacks."""
    missing: dict[str, list[str]] = {}
    for extra, packages in EXTRAS.items():
        if absent := [name for name in packages if importlib.util.find_spec(name) is None]:
            missing[extra] = absent
    return missing
