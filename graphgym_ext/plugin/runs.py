"""Training any mix of runs on one device, each on the fastest path that is safe for it."""

import functools
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path as Folder
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch_geometric.graphgym.config import cfg

from graphgym_ext import __version__
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.cohorts import (
    RunSpec,
    build_cohort,
    cohort_key,
    corpus_and_split,
    device_data,
    ready_model,
)
from graphgym_ext.plugin.config.tree import Config
from graphgym_ext.plugin.loader import load_corpus
from graphgym_ext.plugin.models import foreign_parts
from graphgym_ext.plugin.objective import check_split, objective
from graphgym_ext.plugin.trained import load_trained
from graphgym_ext.results.record import RunRecord, RunResult
from graphgym_ext.train import engine, resume
from graphgym_ext.train.job import Outcome, Path, Run, UnsafeError
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.mini_batch import num_batches

__all__ = ["RunSpec", "check_design", "cohort_key", "count_params", "load_trained", "train_runs"]

_CPU = torch.device("cpu")
_PROGRESS_SECONDS = 0.25
_LARGEST_COHORT = 256


def count_params(config: Config) -> int:
    """Returns the number of trained weights of a design, at its dataset's real widths."""
    corpus, split = corpus_and_split(RunSpec("", config, config["seed"], 0))
    return _count(ready_model(corpus, split, config["seed"], _CPU))


def check_design(config: Config) -> None:
    """Raises ``InputError`` if the design's data, loss, metric or model cannot be made."""
    corpus, split = corpus_and_split(RunSpec("", config, config["seed"], 0))
    check_split(corpus, split, objective(corpus).selection)
    model = ready_model(corpus, split, config["seed"], _CPU)
    if any(getattr(part, "limits_graph_size", False) for part in model.modules()):
        data, trusted = device_data(corpus, _CPU), not foreign_parts(model)
        engine.try_out(model, data, split, cfg.train.batch_size, trusted)


def train_runs(
    runs: Iterable[RunSpec],
    device: torch.device | str,
    scratch: Folder | None = None,
    progress: Callable[[int], None] | None = None,
) -> Iterator[RunResult]:
    """Yields a result for each run, failed ones too.

    Args:
        scratch: Where unfinished runs leave checkpoints, and where they resume from.
        progress: Called now and then with the run-epochs trained since its last call.
    """
    device = torch.device(device)
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    trainer = _Trainer(device, scratch and Folder(scratch), progress or (lambda epochs: None))
    return engine.interleave(trainer.tasks(runs), device)


@dataclass
class _Trainer:
    device: torch.device
    scratch: Folder | None
    progress: Callable[[int], None]

    def tasks(self, specs: Iterable[RunSpec]) -> Iterator[Iterator[RunResult | None]]:
        """Yields a generator for each cohort. On a CPU a stack is no faster than its runs alone."""
        free = torch.cuda.mem_get_info(self.device)[0] if self.device.type == "cuda" else 2**33
        stacks: dict[Hashable, list[RunSpec]] = defaultdict(list)
        for spec in specs:
            path = spec.config["train"]["path"]
            if path == "auto":
                path = "captured" if self.device.type == "cpu" else "stacked"
            if path == "stacked":
                stacks[cohort_key(spec.config)].append(spec)
            else:
                yield self.attempt([spec], path, None)
        for group in stacks.values():
            try:
                cohorts = self._divide(group, free // (engine.STREAMS + 1))
            except Exception:
                cohorts = [[spec] for spec in group]  # Each will fail alone, and say why.
            for cohort in cohorts:
                yield self.attempt(cohort, "stacked", None)

    def attempt(
        self, specs: list[RunSpec], path: Path, reason: str | None
    ) -> Iterator[RunResult | None]:
        """Trains on this path, and on failure in smaller cohorts or on the next slower path."""
        path = "captured" if path == "stacked" and len(specs) == 1 else path
        try:
            results = yield from self._train(specs, path, reason)
        except Exception as error:
            out_of_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
            known = isinstance(error, UnsafeError | InputError)
            details = str(error) if known else traceback.format_exc()
            reason = str(error) if known else f"{path}: {error!r:.200}"
        else:
            yield from results
            return
        if path == "plain":
            yield RunResult(self._record(specs[0], "failed", error=details))
        elif path == "captured":
            yield from self.attempt(specs, "plain", reason)
        else:
            size = (len(specs) + 1) // 2 if out_of_memory else 1
            for start in range(0, len(specs), size):
                yield from self.attempt(specs[start : start + size], path, reason)

    def _divide(self, group: list[RunSpec], memory: int) -> list[list[RunSpec]]:
        """Splits runs that share a key into cohorts that keep in step and fit in memory."""
        alike = defaultdict(list)
        for spec in group:
            corpus, split = corpus_and_split(spec)
            steps = num_batches(len(split.train), cfg.train.batch_size)
            saved = resume.load(self.scratch, spec.id) or {}
            graph = spec.id if split.attrs else None  # A link task's graph is its split's own.
            key = (steps if corpus.task == "graph" else 1, graph, len(split.test) > 0)
            alike[*key, saved.get("done")].append(spec)
        # A rough count of floats. If it is too low, running out of memory halves the cohort.
        rows = corpus.num_nodes + corpus.data.edge_index.size(1) / 4
        if corpus.task == "graph":
            rows *= min(1, 2 * cfg.train.batch_size / corpus.num_graphs)
        layers = cfg.gnn.layers_pre_mp + cfg.gnn.layers_mp + cfg.gnn.layers_post_mp
        floats = 16 * count_params(group[0].config) + 12 * rows * layers * cfg.gnn.dim_inner
        size = int(np.clip(memory // (4 * floats), 1, _LARGEST_COHORT))
        return [
            specs[part::parts]
            for specs in alike.values()
            for parts in [-(-len(specs) // size)]
            for part in range(parts)
        ]

    def _train(self, specs: list[RunSpec], path: Path, reason: str | None) -> Any:
        started = time.perf_counter()
        cohort = build_cohort(specs, path, self.device)
        corpus = load_corpus()
        scratch = self.scratch if cfg.train.enable_ckpt else None
        checkpoints = [resume.load(scratch, spec.id) or {} for spec in specs]
        if all(saved.get("captured") == (path != "plain") for saved in checkpoints):
            cohort.restore(checkpoints)
        del checkpoints
        reported = 0
        for _ in cohort.train(scratch):
            if time.perf_counter() - started > _PROGRESS_SECONDS:
                self.progress((cohort.done - reported) * len(specs))
                started, reported = time.perf_counter(), cohort.done
            yield None
        self.progress((cohort.done - reported) * len(specs))
        common = {"path": path, "path_reason": reason, "data_fingerprint": corpus.fingerprint}
        return [
            self._result(spec, run, outcome, cohort, common, corpus.schema())
            for spec, run, outcome in zip(specs, cohort.runs, cohort.outcomes(), strict=True)
        ]

    def _result(
        self,
        spec: RunSpec,
        run: Run,
        outcome: Outcome,
        cohort: Cohort,
        common: dict[str, Any],
        schema: dict[str, Any],
    ) -> RunResult:
        split, settings, params = run.split, cohort.settings, _count(run.model)
        record = self._record(
            spec,
            "diverged" if outcome.diverged else "ok",
            split_index=split.index,
            split_scheme=split.scheme,
            split_sizes=[len(split.train), len(split.val), len(split.test)],
            metric=settings.metric,
            higher_is_better=settings.higher_is_better,
            epochs=len(outcome.epochs["train"]),
            params=params,
            time_s=outcome.seconds,
            **common,
        )
        result = RunResult(record, _stats(outcome, params, spec.config["round"]))
        if outcome.diverged:
            record.error = f"The loss was not finite at epoch {record.epochs - 1}."
            return result
        record.best_epoch = outcome.best_epoch
        best = outcome.epochs["val"].index(outcome.best_epoch)
        curves = outcome.curves
        record.val, record.test = (
            float(curves[name][settings.metric][best]) if name in curves else None
            for name in ("val", "test")
        )
        if spec.config["train"]["enable_ckpt"]:
            state = {"model_state": outcome.weights, "epoch": outcome.best_epoch}
            state["schema"] = schema
            result.checkpoint = resume.to_bytes(state)
        return result

    def _record(self, spec: RunSpec, status: str, **fields: Any) -> RunRecord:
        name = spec.config["dataset"]["name"]
        fields |= _environment(self.device)
        return RunRecord(spec.id, spec.seed, spec.repeat, name, status, spec.config, **fields)


def _count(model: torch.nn.Module) -> int:
    return sum(param.numel() for param in model.parameters())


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


@functools.cache
def _environment(device: torch.device) -> dict[str, Any]:
    versions = {
        "graphgym_ext": __version__,
        "torch": str(torch.__version__),
        "torch_geometric": torch_geometric.__version__,
        "python": platform.python_version(),
    }
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    return {"versions": versions, "device": name}
