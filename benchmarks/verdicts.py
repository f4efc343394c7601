"""Measures false verdicts, coverage and power, on simulated studies whose truth is known.

    python benchmarks/verdicts.py [--studies 1000]

Each study draws a dataset. Its methods are ridge regressions with noisy weights, fitted anew for
every run, that share most features and each have a few of their own. Two are equally good, and a
third is better. The product's own splits, metrics, influences and test then judge them.
"""

import argparse
import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import norm
from torch_geometric.data import Data

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import SplitRule, split_items
from graphgym_ext.results.uncertainty import from_items, from_scores
from graphgym_ext.train.items import influence
from graphgym_ext.train.objective import Objective, Predictions

SHARED, OWN = 12, 4
GAIN = 0.03


@dataclass(frozen=True)
class Setting:
    """A kind of split, the dataset's size, and how far its methods and seeds disagree."""

    rule: SplitRule
    items: int
    runs: tuple[int, ...]
    signal: float
    own_signal: float
    seed_noise: float


CORA = {"items": 2708, "signal": 1.05, "own_signal": 0.15, "seed_noise": 0.025}
PROTEINS = {"items": 1113, "signal": 0.72, "own_signal": 0.15, "seed_noise": 0.035}
FEW = {"train_per_class": 70, "val_size": 500, "test_size": 1000}
FOLDS = SplitRule("cv-stratifiedkfold-10")
SETTINGS = {
    "fixed": Setting(SplitRule("per-class", index=0, **FEW), runs=(3, 10, 30, 100), **CORA),
    "few-label": Setting(SplitRule("per-class", **FEW), runs=(3, 10, 30, 100), **CORA),
    "10-fold": Setting(FOLDS, runs=(3, 10), **PROTEINS),
    "repeated 10-fold": Setting(FOLDS, runs=(30, 100), **PROTEINS),
}
METRICS = {"accuracy": "binary", "auc": "binary", "mae": "regression"}


def draw(setting, count, better, rng):
    """Returns labels of -1 and 1, and each method's features."""
    y = rng.choice([-1.0, 1.0], count)

    def features(width, signal):
        return rng.standard_normal((count, width)) + y[:, None] * signal / width**0.5

    shared = np.hstack([np.ones((count, 1)), features(SHARED, setting.signal)])
    signals = (setting.own_signal, setting.own_signal, better)
    return y, np.stack([np.hstack([shared, features(OWN, signal)]) for signal in signals])


def fit(setting, x, y, rng):
    gram = x.transpose(0, 2, 1) @ x + 10 * np.eye(x.shape[2])
    weights = np.linalg.solve(gram, (y @ x)[..., None])[..., 0]
    return weights + setting.seed_noise * rng.standard_normal(weights.shape)


def judge(metric, outputs, y, real):
    """Returns the scores and the influences of [runs, items] outputs."""
    goal = Objective(
        METRICS[metric], "l1" if metric == "mae" else "cross_entropy", selection=metric
    )
    labels = torch.from_numpy(y) if metric == "mae" else torch.from_numpy(y > 0).long()
    found = Predictions(torch.from_numpy(outputs)[..., None], labels, torch.from_numpy(real))
    return goal.measure(found)[metric].numpy(), lambda: influence(goal, found).numpy()


def true_scores(setting, better, weights):
    """Each metric's expectation over new items, for [..., method, width] weights. It is exact."""
    own = np.array([setting.own_signal, setting.own_signal, better])[:, None] / OWN**0.5
    direction = np.hstack([np.full((3, SHARED), setting.signal / SHARED**0.5), own.repeat(OWN, 1)])
    bias, mean = weights[..., 0], (weights[..., 1:] * direction).sum(-1)
    spread = np.linalg.norm(weights[..., 1:], axis=-1)
    errors = [(mean - 1 + side * bias) / spread for side in (1, -1)]
    return {
        "accuracy": sum(norm.cdf((mean + side * bias) / spread) for side in (1, -1)) / 2,
        "auc": norm.cdf(2**0.5 * mean / spread),
        "mae": sum(spread * (2 * norm.pdf(z) + z * (2 * norm.cdf(z) - 1)) for z in errors) / 2,
    }


@functools.cache
def calibrate(setting):
    """Returns the third method's signal, at which it gains 3 points of accuracy, and its gains."""
    train = 140 if setting.rule.folds is None else round(0.8 * setting.items)

    def gains(better, trials):
        rng = np.random.default_rng(0)
        weights = [
            fit(setting, *draw(setting, train, better, rng)[::-1], rng) for _ in range(trials)
        ]
        scores = true_scores(setting, better, np.stack(weights))
        return {metric: (s[:, 2] - s[:, 0]).mean() for metric, s in scores.items()}

    signals = np.linspace(0.3, 0.9, 7)
    better = np.interp(GAIN, [gains(signal, 150)["accuracy"] for signal in signals], signals)
    return better, gains(better, 1000)


def simulate(setting, seed, metrics=tuple(METRICS)):
    """Yields, for one study, each metric and number of runs with what came of it."""
    rng, (better, gains) = np.random.default_rng(seed), calibrate(setting)
    y, x = draw(setting, setting.items, better, rng)
    classes = torch.from_numpy(y > 0).long()
    corpus = Corpus(Data(y=classes), {})
    count, fixed = max(setting.runs), setting.rule.index == 0
    splits = [
        split_items(corpus, classes, setting.rule, seed * 1000, r)
        for r in range(1 if fixed else count)
    ]
    splits = splits * count if fixed else splits
    weights = np.stack([fit(setting, x[:, s.train], y[s.train], rng) for s in splits])
    tests = [split.test.numpy() for split in splits]
    width = max(map(len, tests))
    rows = np.stack([np.resize(test, width) for test in tests])
    real = (np.arange(width) < np.array([len(test) for test in tests])[:, None]).astype(float)
    outputs = np.take_along_axis((weights.transpose(1, 0, 2) @ x.transpose(0, 2, 1)), rows[None], 2)
    trained = 0 if fixed else len(splits[0].train) / setting.items
    for metric in metrics:
        judged = [judge(metric, own, y[rows], real) for own in outputs]
        scores, effects = [found for found, _ in judged], [effect() for _, effect in judged]
        # On a fixed split the question is about models trained on that split.
        expected = true_scores(setting, better, weights)[metric].mean(0) if fixed else None
        for n in setting.runs:
            found = []
            for other in (1, 2):
                change = (effects[other] - effects[0]) * (width / (width - 1)) ** 0.5
                own = [(test, change[r, : len(test)]) for r, test in enumerate(tests[:n])]
                found.append(from_items((scores[other] - scores[0])[:n], own, trained))
            null, gain = found
            truth = (0, gains[metric]) if expected is None else expected[1:] - expected[0]
            seeds = from_scores((scores[1] - scores[0])[:n], 0.0)
            yield (
                (metric, n),
                {
                    "false": abs(null.mean - truth[0]) > null.half_width,
                    "covered": abs(gain.mean - truth[1]) <= gain.half_width,
                    "found": gain.p() <= 0.05 and gain.mean * gains[metric] > 0,
                    "t-test": abs(seeds.mean - truth[0]) > seeds.half_width,
                    "spread": np.sqrt(seeds.runs * n),
                },
            )


def rates(setting, studies, metrics=tuple(METRICS)):
    found = itertools.chain.from_iterable(simulate(setting, s, metrics) for s in range(studies))
    cells = {}
    for cell, outcome in found:
        cells.setdefault(cell, []).append(outcome)
    return {c: {k: np.mean([o[k] for o in rows]) for k in rows[0]} for c, rows in cells.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--only", choices=SETTINGS, nargs="+", default=list(SETTINGS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(f"False and covered are for {' / '.join(METRICS)}, and the rest for accuracy.")
    print("| split | runs | false, % | covered, % | found, % | t-test's false, % | spread |")
    for name in args.only:
        found = rates(SETTINGS[name], args.studies)
        for n in SETTINGS[name].runs:
            cells = [
                " / ".join(f"{100 * found[metric, n][key]:.1f}" for metric in METRICS)
                for key in ("false", "covered")
            ]
            cells += [f"{100 * found['accuracy', n][k]:.1f}" for k in ("found", "t-test", "spread")]
            print(f"| {name} | {n} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
