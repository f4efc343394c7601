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

from graphgym_ext.components.plain import Wrapper
from graphgym_ext.config.tree import Config, live
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import packed_rows
from graphgym_ext.results.record import RunResult
from graphgym_ext.runner import records
from graphgym_ext.runner.cohorts import (
    RunSpec,
    build_cohort,
    cohort_key,
    device_data,
    feed_key,
    needs_plain_path,
    ready_model,
)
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


def check_design(config: Config, try_out: bool = False) -> bool:
    """Raises ``InputError`` if the design's data, loss, metric, model or path cannot be had.

    Returns whether its model ignores edge weights that the data has.
    """
    corpus, split = load_data(config)
    goal, path = objective(config, corpus), config["train"]["path"]
    check_split(corpus, split, goal.selection)
    with live(config):
        model = ready_model(config, corpus, split, config["seed"], _CPU)
        if path not in ("auto", "plain") and (reason := needs_plain_path(config, model, goal)):
            raise InputError(_refusal(path, reason))
        # One pass shows whether a graph is too large, or a plain module's inputs and outputs fit.
        tried = (getattr(m, "limits_graph_size", isinstance(m, Wrapper)) for m in model.modules())
        weighted = "message_weight" in corpus.data
        if not (try_out or any(tried) or weighted or packed_rows(corpus.data.x)):
            return False
        trial = (device_data(corpus, _CPU), split, config["train"]["batch_size"])
        engine.try_out(model, *trial, not foreign_parts(model))
        return weighted and not engine.heeds_weights(model, *trial, not foreign_parts(model))


def _refusal(path: str, reason: str) -> str:
    return f"train.path is {path}, but {reason}. With train.path auto it takes a slower path."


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
            reason = None
            try:
                cohorts = self._divide(group, free // (engine.STREAMS + 1))
            except Exception:  # If a run's data or model is the cause, it will fail alone.
                cohorts, reason = [[spec] for spec in group], traceback.format_exc()
            for cohort in cohorts:
                yield self.attempt(cohort, "stacked", reason)

    def attempt(
        self, specs: list[RunSpec], path: PathName, reason: str | None
    ) -> Iterator[RunResult | None]:
        """Trains on this path. On failure it tries smaller cohorts and, under auto, slower paths.

        ``reason`` says why it is not on the fastest: a sentence, or else a traceback.
        """
        chosen = specs[0].config["train"]["path"] != "auto"
        if path == "stacked" and len(specs) == 1 and not chosen:
            path = "captured"
        size = 0 if chosen else 1  # Of the cohorts to try next, if any.
        try:
            results = yield from self._train(specs, path, reason)
        except (torch.OutOfMemoryError, MemoryError):
            size, error = (len(specs) + 1) // 2, traceback.format_exc()
            reason = f"the {path} path ran out of memory"
        except InputError as refusal:
            size, error, reason = 1, str(refusal), "another run of its cohort was refused"
        except UnsafeError as unsafe:
            error, reason = _refusal(path, str(unsafe)), str(unsafe)
        except Exception:
            error = reason = traceback.format_exc()
        else:
            yield from results
            return
        if len(specs) > 1 and size:
            for start in range(0, len(specs), size):
                yield from self.attempt(specs[start : start + size], path, reason)
        elif chosen or path == "plain":
            yield from (records.failed(spec, error) for spec in specs)
        else:
            yield from self.attempt(specs, "plain", reason)

    def _divide(self, group: list[RunSpec], memory: int) -> list[list[RunSpec]]:
        """Splits runs that share a key into cohorts that keep in step and fit in memory."""
        alike, config = defaultdict(list), group[0].config
        gnn, batch_size = config["gnn"], config["train"]["batch_size"]
        for spec in group:
            corpus, split = load_data(spec.config, spec.repeat)
            steps = num_batches(len(split.train), batch_size)
            saved = resume.load(self.scratch, spec.id) or {}
            graph = spec.id if split.attrs else None  # A link task's graph is its split's own.
            key = (steps if corpus.task == "graph" else 1, graph, feed_key(corpus, split))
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
        loaded = load_corpus(specs[0].config)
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
        how = {"path": path, "path_reason": None if path == "stacked" else reason}
        return [
            records.finished(spec, run, outcome, cohort, loaded, **how)
            for spec, run, outcome in zip(specs, cohort.runs, cohort.outcomes(), strict=True)
        ]
