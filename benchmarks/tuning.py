"""How soon `tune` reaches the validation score of two other searches, all on one core.

    python benchmarks/tuning.py --data DIR --out DIR [--only NAME ...] [--searches tune ...]

`optuna` is Optuna's default sampler and median pruner around the plain PyG loop. `random` trains
random trials to their end in our loop. Each search is kept in --out, and is not run again.
"""

import argparse
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from peers import plain
from workloads import GRAPH, NODE, SHARED

from graphgym_ext import study
from graphgym_ext.config.template import resolve
from graphgym_ext.results.search import Score
from graphgym_ext.runner.cohorts import RunSpec
from graphgym_ext.runner.loader import load_data
from graphgym_ext.runner.runs import train_runs
from graphgym_ext.study.search.halving import Halving, Proposals, pause_epoch

SEEDS = 3
Event = tuple[float, int, float]  # CPU seconds and epochs so far, and a validation score.


@dataclass(frozen=True)
class Workload:
    keys: dict[str, Any]
    trials: int
    widths: list[int]
    rates: tuple[float, float]

    def draw(self, trial: optuna.Trial) -> dict[str, Any]:
        return {
            "optim.base_lr": trial.suggest_float("lr", *self.rates, log=True),
            "optim.weight_decay": trial.suggest_float("decay", 1e-6, 1e-2, log=True),
            "gnn.dropout": trial.suggest_float("dropout", 0, 0.8),
            "gnn.layers_mp": trial.suggest_int("layers", 1, 4),
            "gnn.dim_inner": trial.suggest_categorical("width", self.widths),
        }

    @property
    def space(self) -> dict[str, Any]:
        return {
            "optim.base_lr": f"loguniform{self.rates}",
            "optim.weight_decay": "loguniform(1e-6,1e-2)",
            "gnn.dropout": "uniform(0,0.8)",
            "gnn.layers_mp": "int(1,4)",
            "gnn.dim_inner": self.widths,
        }


def _workload(name: str, keys: dict[str, Any], *search: Any) -> Workload:
    return Workload(SHARED | keys | {"dataset.name": name, "dataset.split_index": 0}, *search)


WORKLOADS = {
    name: _workload(name, NODE, 36, [32, 64, 128, 256], (3e-4, 1e-1))
    for name in ("Cora", "CiteSeer", "Chameleon_filtered")
} | {
    name: _workload(name, GRAPH | {"optim.max_epoch": 60}, 24, [16, 32, 64], (1e-4, 3e-2))
    for name in ("ENZYMES", "PROTEINS")
}


class Trace:
    def __init__(self) -> None:
        self.start, self.events = time.process_time(), list[Event]()

    def add(self, val: float) -> None:
        self.events.append((time.process_time() - self.start, len(self.events) + 1, val))


def with_optuna(keys: dict[str, Any], workload: Workload, trace: Trace) -> None:
    def objective(trial: optuna.Trial) -> float:
        scores = []

        def report(epoch: int, val: float) -> None:
            trace.add(val)
            scores.append(val)
            trial.report(val, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned

        plain.train(resolve(keys | workload.draw(trial)), "cpu", False, report)
        return max(scores)

    sampler, pruner = optuna.samplers.TPESampler(seed=keys["seed"]), optuna.pruners.MedianPruner()
    search = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    search.optimize(objective, workload.trials)


def at_random(keys: dict[str, Any], workload: Workload, trace: Trace) -> list[dict[str, Any]]:
    """Returns each trial's keys and validation curves."""
    search, trials = optuna.create_study(sampler=optuna.samplers.RandomSampler(keys["seed"])), []
    for number in range(workload.trials):
        drawn, before = workload.draw(search.ask()), time.process_time() - trace.start
        [result] = train_runs([RunSpec("trial", resolve(keys | drawn), number, 0)], "cpu")
        curves = {name: [row[name] for row in result.stats["val"]] for name in ("accuracy", "loss")}
        times = np.linspace(before, time.process_time() - trace.start, len(curves["loss"]) + 1)
        for seconds, val in zip(times[1:], curves["accuracy"], strict=True):
            trace.events.append((seconds, len(trace.events) + 1, val))
        trials.append(drawn | curves)
    return trials


def with_tune(keys: dict[str, Any], workload: Workload, trace: Trace) -> None:
    def watch(epoch: study.Epoch) -> None:
        if epoch.trial is not None:
            trace.add(epoch.figures["val/accuracy"])

    with tempfile.TemporaryDirectory() as folder:
        config = keys | {"out_dir": folder}
        options = {"workers": 0, "report": False, "quiet": True, "on_epoch": watch}
        study.tune(config, None, workload.space, 2 * workload.trials, 1, **options)


SEARCHES = {"random": at_random, "optuna": with_optuna, "tune": with_tune}


def events(name: str, search: str, seed: int, args: argparse.Namespace) -> np.ndarray | None:
    path = args.out / f"{name}-{search}-{seed}.json"
    if search in args.searches and not path.exists():
        keys = WORKLOADS[name].keys | {"dataset.dir": str(args.data), "seed": seed}
        keys["accelerator"] = "cpu"
        load_data(resolve(keys))
        trace = Trace()
        trials = SEARCHES[search](keys, WORKLOADS[name], trace)
        path.write_text(json.dumps({"events": trace.events, "trials": trials}))
    return np.array(json.loads(path.read_text())["events"]) if path.exists() else None


def gain(ours: list[np.ndarray], theirs: list[np.ndarray], axis: int) -> float:
    """How much sooner the mean of our best scores so far reaches the highest that both reach."""

    def mean_best(searches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        at = np.unique(np.concatenate([found[:, axis] for found in searches]))
        best = [
            np.r_[0, np.maximum.accumulate(found[:, 2])][found[:, axis].searchsorted(at, "right")]
            for found in searches
        ]
        return at, np.mean(best, 0)

    curves = mean_best(ours), mean_best(theirs)
    target = min(best[-1] for _, best in curves) - 1e-4  # Stored scores are rounded.
    we, they = (at[best.searchsorted(target)] for at, best in curves)
    return they / we


def replay(pool: list[dict[str, Any]], workload: Workload) -> list[str]:
    """Halves 200 random draws of fully trained trials, and compares with their true winners."""
    config, rng, rows = resolve(workload.keys), np.random.default_rng(0), []
    for _ in range(200):
        trials = [pool[i] for i in rng.permutation(len(pool))[: workload.trials]]
        proposals = Proposals([], 0, adaptive=False)
        proposals.trials = trials
        search = Halving(proposals, len(trials), True)
        while search.wanted:
            search.advance([score(trials[t], pause_epoch(config, k)) for t, k in search.wanted])
        winners = trials[search.winner or 0], max(trials, key=lambda t: max(t["accuracy"]))
        epochs = sum(scores[-1].epochs for scores in search.scores)
        rows.append(
            [100 * max(t["accuracy"]) for t in winners]
            + [np.log(t["optim.base_lr"]) for t in winners]
            + [epochs / len(trials) / config["optim"]["max_epoch"]]
        )
    ours, full, our_rate, full_rate, share = np.mean(rows, 0)
    rates = f"{np.exp(our_rate):.4f} / {np.exp(full_rate):.4f}"
    return [f"{ours:.1f} / {full:.1f}", rates, f"{share:.0%}"]


def score(trial: dict[str, Any], epochs: int) -> Score:
    best = int(np.argmax(trial["accuracy"][:epochs]))
    status = "complete" if epochs >= len(trial["loss"]) else "paused"
    return Score(status, epochs, trial["accuracy"][best], trial["loss"][best])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--searches", nargs="*", choices=SEARCHES, default=list(SEARCHES))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print("| dataset | tune | Optuna | random | sooner than Optuna | fewer epochs than random |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in args.only:
        found: Any = {s: [events(name, s, seed, args) for seed in range(SEEDS)] for s in SEARCHES}
        if any(one is None for searches in found.values() for one in searches):
            continue
        cells = []
        for search in ("tune", "optuna", "random"):
            seconds, epochs, _ = np.mean([one[-1] for one in found[search]], 0)
            best = 100 * np.array([one[:, 2].max() for one in found[search]])
            cells.append(
                f"{best.mean():.1f} ± {best.std(ddof=1):.1f}; {seconds:.0f} s; {epochs:,.0f}"
            )
        for peer, axis in (("optuna", 0), ("random", 1)):
            each = [gain([a], [b], axis) for a, b in zip(found["tune"], found[peer], strict=True)]
            ratio = gain(found["tune"], found[peer], axis)
            cells.append(f"**{ratio:.1f}x** ({min(each):.1f} to {max(each):.1f})")
        print("|", " | ".join([name, *cells]), "|", flush=True)

    print("\n| dataset | validation: halving / none | winner's rate | share of the epochs |")
    print("| --- | --- | --- | --- |")
    for name in args.only:
        paths = sorted(args.out.glob(f"{name}-random-*.json"))
        if pool := [trial for path in paths for trial in json.loads(path.read_text())["trials"]]:
            print("|", " | ".join([name, *replay(pool, WORKLOADS[name])]), "|")


if __name__ == "__main__":
    main()
