"""What is stored of a run that has ended."""

import io
import platform
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch import Tensor

from graphgym_ext import __version__
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.regions import regions
from graphgym_ext.data.splits import Split
from graphgym_ext.ops import fused
from graphgym_ext.results.record import RunRecord, RunResult
from graphgym_ext.results.search import Score
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.train import items, resume
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.objective import Predictions
from graphgym_ext.train.spec import Figures, Outcome, Run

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


@dataclass(frozen=True)
class Live:
    """The epochs that a watched run has trained since it last showed any."""

    id: str
    epochs: list[tuple[int, Figures]]


@dataclass(frozen=True)
class Paused:
    """A trial at the end of a stint. ``state`` is its checkpoint, if that has to travel."""

    id: str
    score: Score
    data_fingerprint: str
    state: bytes | None = None


def trial_score(spec: RunSpec, run: Run, outcome: Outcome, cohort: Cohort) -> Score:
    """Reads no epoch after ``spec.until``, which another search may have trained."""
    assert spec.until is not None
    settings, trained = cohort.settings, len(outcome.epochs["train"])
    epochs, params = min(trained, spec.until), count_weights(run.model)
    if outcome.diverged and trained <= spec.until:
        return Score("diverged", epochs, params=params)
    sign, curves = 1 if settings.higher_is_better else -1, outcome.curves["val"]
    at = np.array(outcome.epochs["val"])
    gains = np.nan_to_num(sign * curves[settings.metric], nan=-np.inf)[at < epochs]
    if not np.isfinite(gains[best := gains.argmax()]):
        return Score("diverged", epochs, params=params)
    tired = at[len(gains) - 1] - at[best] >= (run.patience or settings.max_epoch)
    status = "complete" if tired or epochs == settings.max_epoch else "paused"
    val, loss = float(sign * gains[best]), float(curves["loss"][best])
    return Score(status, epochs, val, loss, params)


def finished(
    spec: RunSpec, run: Run, outcome: Outcome, cohort: Cohort, loaded: Corpus, **fields: Any
) -> RunResult:
    """``loaded`` is the corpus before preprocessing, which is the same for all designs."""
    split, metric, params = run.split, cohort.settings.metric, count_weights(run.model)
    device = cohort.device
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
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        kernels=dict(fused.VERDICTS) if device.type == "cuda" else {},
        data_fingerprint=loaded.fingerprint,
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
    result.predictions = _items(record, outcome, cohort, run, loaded)
    if spec.config["train"]["enable_ckpt"]:
        state = {"model_state": outcome.weights, "epoch": outcome.best_epoch}
        result.checkpoint = resume.to_bytes(state | {"schema": run.corpus.schema()})
    return result


def _items(record: RunRecord, outcome: Outcome, cohort: Cohort, run: Run, loaded: Corpus) -> bytes:
    """Returns the run's ``predictions.npz``, and adds to the record what its items show."""
    goal, corpus, split, arrays = cohort.objective.to("cpu"), run.corpus, run.split, {}
    for part, (pred, y) in outcome.predictions.items():
        arrays[f"{part}_item"] = _item_names(corpus, split, getattr(split, part))
        arrays[f"{part}_label"] = y
        arrays[f"{part}_output"] = pred.argmax(1) if goal.kind == "multiclass" else pred.float()

    part = "test" if "test" in outcome.predictions else "val"
    pred, y = outcome.predictions[part]
    labels = split.attrs.get("edge_label", corpus.data.y)
    known = (
        ~labels.reshape(len(labels), -1).isnan().all(1)
        if labels.is_floating_point()
        else labels >= 0
    )
    record.items = int(known.sum())
    scored = Predictions(pred[None], y[None], torch.ones(1, len(y)))
    cohort.settings.enter()  # The user's loss or metric may read the config.
    # Training labels are often balanced by design, so they alone do not show the largest class.
    ends = labels[torch.cat([split.train, split.val])], labels[getattr(split, part)]
    record.constant = items.constant_score(goal, *ends, pred.size(1), record.higher_is_better)

    if not items.is_users(goal):
        units, effects = arrays[f"{part}_item"], items.influence(goal, scored)[0]
        arrays |= _influence(record, units, effects, _regions(loaded, split, units))
    elif split.scheme == "fixed":  # Groups of items are the same from run to run.
        groups, effects = items.jackknife(goal, scored)
        arrays |= _influence(record, groups, effects, groups)
    content = io.BytesIO()
    np.savez_compressed(content, **{name: _compact(value) for name, value in arrays.items()})
    return content.getvalue()


def _influence(
    record: RunRecord, units: Tensor, effects: Tensor, region: Tensor
) -> dict[str, Tensor]:
    found, at = region.unique(return_inverse=True)
    effects = effects * (len(found) / max(1, len(found) - 1)) ** 0.5
    record.item_se = float(at.bincount(effects).norm())
    return {"unit": units, "influence": effects.float(), "region": region}


def _regions(corpus: Corpus, split: Split, tested: Tensor) -> Tensor:
    """Groups the items whose errors go together, so that the groups count as independent."""
    groups = None if split.graphs or corpus.task == "link_pred" else corpus.groups
    if groups is not None and groups[tested].unique().numel() > 1:
        return groups[tested]
    if corpus.task == "graph":
        return tested
    if corpus.task == "link_pred":
        return regions(corpus)[tested // corpus.num_nodes]
    # Where whole graphs are held out, they are what was sampled.
    graphs = corpus.batch[tested]
    apart = not torch.isin(corpus.batch[split.train], graphs).any()
    return graphs if apart and graphs.unique().numel() > 1 else regions(corpus)[tested]


def _item_names(corpus: Corpus, split: Split, rows: Tensor) -> Tensor:
    """Numbers items alike under every split. A pair of nodes is ``low * nodes + high``."""
    if corpus.task != "link_pred":
        return rows
    pairs = split.attrs["edge_label_index"][:, rows]
    return pairs.amin(0) * corpus.num_nodes + pairs.amax(0)


def _compact(values: Tensor) -> Any:
    array = values.numpy()
    whole = array.dtype.kind == "i" and array.min() >= 0
    return array.astype(np.min_scalar_type(array.max())) if whole else array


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
