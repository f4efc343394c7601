"""Training any mix of runs on one device, each on the fastest path that is safe for it."""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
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
    forget_device_data,
    judge,
    objective_key,
    ready_model,
)
from graphgym_ext.runner.loader import load_corpus, load_data
from graphgym_ext.runner.memory import check_pairs
from graphgym_ext.runner.models import foreign_parts
from graphgym_ext.runner.objective import check_split, objective
from graphgym_ext.train import engine, resume
from graphgym_ext.train.lanes import STREAMS, Lanes, Turn
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.mini_batch import num_batches
from graphgym_ext.train.spec import BrokenCaptureError, Outcome, PathName, UnsafeError

News = RunResult | records.Paused | records.Live

_CPU = torch.device("cpu")
_PROGRESS_SECONDS = 0.25
_LARGEST_COHORT = 256
_WORTH_CAPTURING = 20  # Steps to go, for which a smaller cohort repays its captures.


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
        check_pairs(config, model, corpus)
        first = RunSpec("", config, config["seed"], 0)
        if path not in ("auto", "plain") and (reason := judge(first, model, goal, _CPU).reason):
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


class NeedsNewProcessError(RuntimeError):
    """This process can use its GPU no more. ``specs`` are to train elsewhere as they are here."""

    def __init__(self, specs: list[RunSpec]) -> None:
        self.specs = specs


def train_runs(
    runs: Iterable[RunSpec], device: torch.device | str, *more: Any, **options: Any
) -> Iterator[RunResult]:
    """Yields a result for each run, failed ones too. The arguments are :func:`stream_runs`'s."""
    found = stream_runs(runs, device, *more, **options)
    return (result for result in found if isinstance(result, RunResult))


def stream_runs(
    runs: Iterable[RunSpec],
    device: torch.device | str,
    scratch: Path | None = None,
    progress: Callable[[int], None] | None = None,
    can_restart: bool = False,
) -> Iterator[News]:
    """Yields each run's result, or a trial's pause, after any epochs that it shows.

    Args:
        scratch: Where unfinished runs leave checkpoints, and where they resume from.
        progress: Called now and then with the run-epochs trained since its last call.
        can_restart: Whether the caller can act on a ``NeedsNewProcessError``.
    """
    device = torch.device(device)
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    lanes, progress = Lanes(device), progress or (lambda epochs: None)
    trainer = _Trainer(device, lanes, scratch and Path(scratch), progress, can_restart)
    return lanes.run(trainer.cohorts(runs))


@dataclass
class _Trainer:
    device: torch.device
    lanes: Lanes
    scratch: Path | None
    progress: Callable[[int], None]
    can_restart: bool
    # Each lane's last cohort, for its captures. They hold their stream's cuBLAS workspace.
    ended: dict[int, tuple[Hashable, Cohort]] = field(default_factory=dict)

    def cohorts(self, specs: Iterable[RunSpec]) -> Iterator[Iterator[News | Turn]]:
        """Yields a generator for each cohort. On a CPU a stack is no faster than its runs alone."""
        free = 2**33
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(self.device)[0]
        stacks: dict[Hashable, list[RunSpec]] = defaultdict(list)
        for spec in specs:
            path = spec.config["train"]["path"]
            if spec.unsafe and path != "auto":
                yield iter([records.failed(spec, _refusal(path, spec.unsafe))])
                continue
            if path == "auto":
                path = (
                    "plain"
                    if spec.unsafe
                    else "captured"
                    if self.device.type == "cpu"
                    else "stacked"
                )
            if path == "stacked":
                stacks[cohort_key(spec.config)].append(spec)
            else:
                yield self.attempt([spec], path, spec.unsafe)
        for group in stacks.values():
            reason = None
            try:
                cohorts = self._divide(group, free // (STREAMS + 1))
            except Exception:  # If a run's data or model is the cause, it will fail alone.
                cohorts, reason = [[spec] for spec in group], traceback.format_exc()
            for cohort in cohorts:
                yield self.attempt(cohort, "stacked", reason)

    def attempt(
        self, specs: list[RunSpec], path: PathName, reason: str | None
    ) -> Iterator[News | Turn]:
        """Trains on this path. On failure it tries smaller cohorts and, under auto, slower paths.

        ``reason`` says why it is not on the fastest: a sentence, or else a traceback.
        """
        chosen = specs[0].config["train"]["path"] != "auto"
        if path == "stacked" and len(specs) == 1 and not chosen:
            path = "captured"
        size = 0 if chosen else 1  # Of the cohorts to try next, if any.
        shared, lacks_room = self.lanes.crowded or bool(self.ended), False
        try:
            yield from self._train(specs, path, reason)
            return
        except (torch.OutOfMemoryError, MemoryError):
            size, error = (len(specs) + 1) // 2, traceback.format_exc()
            if not (lacks_room := shared or self.lanes.crowded or bool(self.ended)):
                reason = f"the {path} path ran out of memory"
        except InputError as refusal:
            size, error, reason = 1, str(refusal), "another run of its cohort was refused"
        except UnsafeError as unsafe:
            if isinstance(unsafe, BrokenCaptureError) and self.can_restart:
                raise NeedsNewProcessError(
                    [replace(s, unsafe=str(unsafe)) for s in specs]
                ) from None
            error, reason = _refusal(path, str(unsafe)), str(unsafe)
        except Exception:
            error = reason = traceback.format_exc()
        if lacks_room:
            yield Turn.ALONE
            self.ended.clear()
            forget_device_data()
            yield from self.attempt(specs, path, reason)
        elif len(specs) > 1 and size:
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
            corpus, split = spec.data()
            steps = num_batches(len(split.train), batch_size)
            saved = resume.load(self.scratch, spec.id, spec.state) or {}
            graph = spec.id if split.attrs else None  # A link task's graph is its split's own.
            key = (steps if corpus.task == "graph" else 1, graph, feed_key(corpus, split))
            alike[*key, saved.get("done"), spec.until].append(spec)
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

    def _train(
        self, specs: list[RunSpec], path: PathName, reason: str | None
    ) -> Iterator[News | Turn]:
        """Takes each run out of ``specs`` as it yields its result."""
        config, first, shared = specs[0].config, len(specs), False
        until = specs[0].until
        scratch = self.scratch if config["train"]["enable_ckpt"] or until else None
        states = [resume.load(scratch, spec.id, spec.state) or {} for spec in specs]
        while specs:
            cohort = build_cohort(specs, path, self.device)
            key = cohort_key(config), objective_key(cohort.runs[0].corpus), cohort.layout
            if self.ended.get(self.lanes.lane, [None])[0] == key:
                cohort.take_over(self.ended[self.lanes.lane][1])
            self.ended.pop(self.lanes.lane, None)
            alike = len({saved.get("done") for saved in states}) == 1
            if alike and all(saved.get("captured") == (path != "plain") for saved in states):
                cohort.restore(states)
            states, going = [], []
            shown, reported = time.perf_counter(), cohort.done
            self.progress(reported * len(specs) * (len(specs) == first and not until))
            for _ in cohort.train(scratch, until):
                if time.perf_counter() - shown > _PROGRESS_SECONDS and cohort.is_read:
                    yield from self._show(cohort, specs, reported)
                    shown, reported = time.perf_counter(), cohort.done
                shared |= self.lanes.crowded
                epochs_left = (until or cohort.settings.max_epoch) - cohort.done
                few = 2 * sum(cohort.going) <= len(specs)
                if few and epochs_left * cohort.feed.steps >= _WORTH_CAPTURING:
                    going = [index for index, active in enumerate(cohort.going) if active]
                    states = list(map(cohort.save, going))
                    break
                yield Turn.PAUSE
            yield from self._show(cohort, specs, reported)
            how: dict[str, Any] = {
                "path": path,
                "path_reason": None if path == "stacked" else reason,
            }
            how["shared_device"] = shared or self.lanes.crowded or first > 1
            stopped = [index for index in range(len(specs)) if index not in going]
            results = [
                self._pause(specs[i], i, outcome, cohort)
                if until
                else records.finished(
                    specs[i], cohort.runs[i], outcome, cohort, load_corpus(config), **how
                )
                for i, outcome in zip(stopped, cohort.outcomes(stopped), strict=True)
            ]
            if cohort.layout and not going:
                self.ended[self.lanes.lane] = key, cohort
            specs[:] = [specs[index] for index in going]
            del cohort
            yield from results

    def _show(self, cohort: Cohort, specs: list[RunSpec], start: int) -> list[records.Live]:
        self.progress((cohort.done - start) * len(specs))
        watched = [index for index, spec in enumerate(specs) if spec.watched]
        found = zip(watched, cohort.figures(watched, start), strict=False)
        return [records.Live(specs[index].id, epochs) for index, epochs in found if epochs]

    def _pause(self, spec: RunSpec, index: int, outcome: Outcome, cohort: Cohort) -> records.Paused:
        score = records.trial_score(spec, cohort.runs[index], outcome, cohort)
        state = resume.to_bytes(cohort.save(index)) if score.status == "paused" else None
        if state and self.scratch and spec.state is None:
            resume.save(self.scratch, spec.id, state)
        return records.Paused(
            spec.id,
            score,
            load_corpus(spec.config).fingerprint,
            None if spec.state is None else state,
        )
