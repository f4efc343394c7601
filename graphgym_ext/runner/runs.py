"""Training any mix of runs on one device, each on the fastest path that is safe for it."""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphgym_ext.config.tree import Config, live
from graphgym_ext.errors import InputError
from graphgym_ext.results.record import RunResult
from graphgym_ext.runner import records
from graphgym_ext.runner.cohorts import RunSpec, build_cohort, cohort_key, device_data, ready_model
from graphgym_ext.runner.loader import load_corpus, load_data
from graphgym_ext.runner.models import foreign_parts
from graphgym_ext.runner.objective import check_split, objective
from graphgym_ext.train import engine, resume
from graphgym_ext.train.mini_batch import num_batches
from graphgym_ext.train.spec import PathName, UnsafeError

_CPU = torch.device("cpu")
_PROGRESS_SECONDS = 0.25
_LARGEST_COHORT = 256


def count_params(config: Config) -> int:
    """Returns the number of trained weights of a design, at its dataset's real widths."""
    with live(config):
        return records.count_weights(ready_model(config, *load_data(config), config["seed"], _CPU))


def check_design(config: Config) -> None:
    """Raises ``InputError`` if the design's data, loss, metric or model cannot be made."""
    corpus, split = load_data(config)
    check_split(corpus, split, objective(config, corpus).selection)
    with live(config):
        model = ready_model(config, corpus, split, config["seed"], _CPU)
        if any(getattr(part, "limits_graph_size", False) for part in model.modules()):
            data, trusted = device_data(config, corpus, _CPU), not foreign_parts(model)
            engine.try_out(model, data, split, config["train"]["batch_size"], trusted)


def train_runs(
    runs: Iterable[RunSpec],
    device: torch.device | str,
    scratch: Path | None = None,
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
    trainer = _Trainer(device, scratch and Path(scratch), progress or (lambda epochs: None))
    return engine.interleave(trainer.cohorts(runs), device)


@dataclass
class _Trainer:
    device: torch.device
    scratch: Path | None
    progress: Callable[[int], None]

    def cohorts(self, specs: Iterable[RunSpec]) -> Iterator[Iterator[RunResult | None]]:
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
        self, specs: list[RunSpec], path: PathName, reason: str | None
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
            yield records.failed(specs[0], details)
        elif path == "captured":
            yield from self.attempt(specs, "plain", reason)
        else:
            size = (len(specs) + 1) // 2 if out_of_memory else 1
            for start in range(0, len(specs), size):
                yield from self.attempt(specs[start : start + size], path, reason)

    def _divide(self, group: list[RunSpec], memory: int) -> list[list[RunSpec]]:
        """Splits runs that share a key into cohorts that keep in step and fit in memory."""
        alike, config = defaultdict(list), group[0].config
        gnn, batch_size = config["gnn"], config["train"]["batch_size"]
        for spec in group:
            corpus, split = load_data(spec.config, spec.repeat)
            steps = num_batches(len(split.train), batch_size)
            saved = resume.load(self.scratch, spec.id) or {}
            graph = spec.id if split.attrs else None  # A link task's graph is its split's own.
            key = (steps if corpus.task == "graph" else 1, graph, len(split.test) > 0)
            alike[*key, saved.get("done")].append(spec)
        # A rough count of floats. If it is too low, running out of memory halves the cohort.
        rows = corpus.num_nodes + corpus.data.edge_index.size(1) / 4
        if corpus.task == "graph":
            rows *= min(1, 2 * batch_size / corpus.num_graphs)
        layers = gnn["layers_pre_mp"] + gnn["layers_mp"] + gnn["layers_post_mp"]
        floats = 16 * count_params(config) + 12 * rows * layers * gnn["dim_inner"]
        size = int(np.clip(memory // (4 * floats), 1, _LARGEST_COHORT))
        return [
            specs[part::parts]
            for specs in alike.values()
            for parts in [-(-len(specs) // size)]
            for part in range(parts)
        ]

    def _train(self, specs: list[RunSpec], path: PathName, reason: str | None) -> Any:
        started = time.perf_counter()
        cohort = build_cohort(specs, path, self.device)
        corpus = load_corpus(specs[0].config)
        scratch = self.scratch if specs[0].config["train"]["enable_ckpt"] else None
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
        how = {"path": path, "path_reason": reason}
        return [
            records.finished(spec, run, outcome, cohort, corpus, **how)
            for spec, run, outcome in zip(specs, cohort.runs, cohort.outcomes(), strict=True)
        ]
