"""What is stored of a run that has ended."""

import platform
from typing import Any

import numpy as np
import torch
import torch_geometric

from graphgym_ext import __version__
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.results.record import RunRecord, RunResult
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.train import resume
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.spec import Outcome, Run

_VERSIONS = {
    "graphgym_ext": __version__,
    "torch": str(torch.__version__),
    "torch_geometric": torch_geometric.__version__,
    "python": platform.python_version(),
}


def count_weights(model: torch.nn.Module) -> int:
    return sum(param.numel() for param in model.parameters())


def failed(spec: RunSpec, error: str) -> RunResult:
    return RunResult(_record(spec, "failed", error=error))


def finished(
    spec: RunSpec, run: Run, outcome: Outcome, cohort: Cohort, corpus: Corpus, **fields: Any
) -> RunResult:
    split, metric, params = run.split, cohort.settings.metric, count_weights(run.model)
    record = _record(
        spec,
        "diverged" if outcome.diverged else "ok",
        split_index=split.index,
        split_scheme=split.scheme,
        split_sizes=[len(split.train), len(split.val), len(split.test)],
        metric=metric,
        higher_is_better=cohort.settings.higher_is_better,
        epochs=len(outcome.epochs["train"]),
        params=params,
        time_s=outcome.seconds,
        device=torch.cuda.get_device_name() if cohort.device.type == "cuda" else "cpu",
        data_fingerprint=corpus.fingerprint,
        **fields,
    )
    result = RunResult(record, _stats(outcome, params, spec.config["round"]))
    if outcome.diverged:
        record.error = f"The loss was not finite at epoch {record.epochs - 1}."
        return result
    record.best_epoch = outcome.best_epoch
    best, curves = outcome.epochs["val"].index(outcome.best_epoch), outcome.curves
    record.val, record.test = (
        float(curves[name][metric][best]) if name in curves else None for name in ("val", "test")
    )
    if spec.config["train"]["enable_ckpt"]:
        state = {"model_state": outcome.weights, "epoch": outcome.best_epoch}
        result.checkpoint = resume.to_bytes(state | {"schema": corpus.schema()})
    return result


def _record(spec: RunSpec, status: str, **fields: Any) -> RunRecord:
    known = (spec.id, spec.seed, spec.repeat, spec.config["dataset"]["name"], status, spec.config)
    return RunRecord(*known, versions=_VERSIONS, **fields)


def _stats(outcome: Outcome, params: int, places: int) -> dict[str, list[dict[str, Any]]]:
    """Returns each split's rows of ``stats.json``. Times are the run's means."""
    count = len(outcome.epochs["train"])
    per_epoch = outcome.seconds / count
    stats = {}
    for split, curves in outcome.curves.items():
        epochs = np.array(outcome.epochs[split], dtype=int)
        columns = {"epoch": epochs}
        if split == "train":
            columns["eta"] = ((count - 1 - epochs) * per_epoch).round(places)
        columns |= {
            "loss": curves["loss"].round(places),
            "lr": outcome.curves["train"]["lr"][epochs].round(max(places, 8)),
            "params": np.full(len(epochs), params),
            "time_iter": np.full(len(epochs), round(per_epoch / outcome.steps_per_epoch, 6)),
        }
        columns |= {name: curves[name].round(places) for name in curves if name not in columns}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        stats[split] = [dict(zip(columns, row, strict=True)) for row in rows]
    return stats
