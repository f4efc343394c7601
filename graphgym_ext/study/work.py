"""The two things that workers do: look at designs before anything trains, and train."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from graphgym_ext.config.code import watch_imports
from graphgym_ext.config.tree import Config
from graphgym_ext.errors import InputError
from graphgym_ext.results import RunResult
from graphgym_ext.runner import budget
from graphgym_ext.runner.loader import load_corpus
from graphgym_ext.runner.objective import objective
from graphgym_ext.runner.records import Live
from graphgym_ext.runner.runs import (
    NeedsNewProcessError,
    RunSpec,
    check_design,
    cohort_key,
    count_params,
    stream_runs,
)
from graphgym_ext.runner.understood import describe
from graphgym_ext.study.executor import Again, Interim, Site


@dataclass(frozen=True)
class Prepared:
    """A design that has met its data: its final config, its data's identity and its rough size."""

    config: Config
    cohort: str
    fingerprint: str
    size: float
    off_budget: float  # The share by which its parameters exceed its budget.
    own_loss: bool
    imported: dict[str, bytes]  # The user's files that it imported while it was tried.
    understood: list[str]
    ignores_weights: bool


@dataclass(frozen=True)
class Batch:
    """Designs of one dataset, by name, to be prepared together."""

    configs: dict[str, Config]
    baseline: Config | None
    to_try: frozenset[str] = frozenset()  # Those whose imports only show when they run.
    build_models: bool = True


def prepare(batches: dict[int, Batch], site: Site) -> Iterator[tuple[int, dict[str, Prepared]]]:
    """Loads each design's data, meets its parameter budget, and builds its model."""
    _select(site)
    for key, batch in batches.items():
        prepared = {}
        for name, config in batch.configs.items():
            try:
                prepared[name] = _prepare(config, batch, name in batch.to_try)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            except Exception:  # Most likely in a user's loader.
                raise InputError(f"{name} cannot be loaded.\n{traceback.format_exc()}") from None
            if site.progress:
                site.progress(1)
        yield key, prepared


def _prepare(config: Config, batch: Batch, try_out: bool) -> Prepared:
    torch.set_num_threads(config["num_threads"])
    corpus, understood = load_corpus(config), describe(config)
    with ExitStack() as stack:
        imported = stack.enter_context(watch_imports()) if try_out else {}
        config = budget.match(config, batch.baseline)
        ignores_weights = batch.build_models and _check(config, try_out)
    size = corpus.num_nodes + corpus.data.num_edges / 8
    target = config["model"]["budget"]
    off_budget = count_params(config) / target - 1 if target else 0.0
    own_loss = objective(config, corpus).custom_loss is not None
    known = (config, cohort_key(config), corpus.fingerprint, size, off_budget, own_loss)
    return Prepared(*known, imported, understood, ignores_weights)


def rough_cost(config: Config, size: float, epochs: int | None = None) -> float:
    """An epoch costs a fixed overhead for each layer, plus arithmetic on nodes and edges."""
    gnn = config["gnn"]
    layers = gnn["layers_pre_mp"] + gnn["layers_mp"] + gnn["layers_post_mp"]
    return (epochs or config["optim"]["max_epoch"]) * layers * (1e5 + size * gnn["dim_inner"])


def _select(site: Site) -> torch.device:
    device = torch.device(site.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _check(config: Config, try_out: bool) -> bool:
    try:
        return check_design(config, try_out)
    except (ValueError, ImportError) as error:  # A layer refuses its arguments or lacks a package.
        raise InputError(str(error)) from None
    except Exception:
        # Such as a model too large for memory: its runs fail, with a record, and the rest go on.
        return False


def train(runs: dict[str, RunSpec], site: Site) -> Iterator[tuple[str, Any]]:
    """Trains runs, and yields each as it ends or pauses."""
    device, specs = _select(site), list(runs.values())
    try:
        for news in stream_runs(specs, device, site.scratch, site.progress, site.can_restart):
            if not isinstance(news, RunResult):
                yield news.id, Interim(news.epochs) if isinstance(news, Live) else news
                continue
            if news.record.status == "failed" and device.type == "cuda":
                # After a device-side fault every later run would fail too. This then raises, the
                # worker dies, and a fresh one takes over.
                torch.cuda.synchronize(device)
            yield news.record.id, news
    except NeedsNewProcessError as broken:
        yield from ((spec.id, Again(spec)) for spec in broken.specs)
        raise SystemExit(1) from None
