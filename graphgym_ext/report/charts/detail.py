"""Charts of one problem: numeric choices, cost, learning curves and the values that layers log."""

import itertools
import math
import re

import numpy as np
import pandas as pd

from graphgym_ext.report import ranks
from graphgym_ext.report.charts.parts import (
    TIP,
    Figure,
    Spec,
    heat_map,
    layered,
    mark,
    panels,
    quantity,
    row_axis,
    series,
    side_by_side,
)
from graphgym_ext.report.charts.render import PALETTE
from graphgym_ext.report.methods import Method, curves
from graphgym_ext.report.numbers import number
from graphgym_ext.report.study import Problem, Study, mean
from graphgym_ext.results.curves import Curves

_MOST_POINTS = 4000  # In all the cost charts of a report.
_MOST_EPOCHS, _MOST_PANELS, _MOST_CELLS = 60, 24, 400
_COLLAPSE = (
    "For each DCC layer: the share of nearly empty prototypes, the entropy of their masses (1 is"
    " even use), and the largest mass. Collapse raises the first and last, and lowers the entropy. "
)


def _numeric(study: Study, problem: Problem) -> list[str]:
    return [choice for choice in problem.concerned if study.is_numeric(choice)]


def _spread_out(values: np.ndarray) -> bool:
    """Whether an axis for these values should be logarithmic."""
    return bool(values.min() > 0 and values.max() >= 8 * values.min())


def sensitivity(study: Study, problem: Problem) -> Figure | None:
    numeric = _numeric(study, problem)
    named = [c for c in problem.concerned if c not in numeric]
    named = [choice for choice in named if len(set(problem.values[choice])) <= len(PALETTE)]
    shares = ranks.importance(problem) if numeric else {}
    by = max(named, key=lambda choice: shares.get(choice, 0), default=None)
    groups = problem.values[by] if by else np.full(len(problem.labels), "all")
    colour = series("group", map(str, groups), by)
    charts = []
    for choice in numeric:
        designs = problem.concerned[choice]
        values = problem.values[choice][designs].astype(float)
        ticks = np.unique(values)
        if len(ticks) < 3:
            continue
        rows = []
        for (group, value), same in pd.Series(designs).groupby([groups[designs], values]):
            scores = problem.by_unit(mean(problem.val[same], 0))
            score, spread = (
                float(mean(scores)),
                np.nanstd(scores) if np.isfinite(scores).any() else 0,
            )
            tip = f"{choice}={value:g}: {number(score, problem.digits)}"
            rows.append({"group": str(group), "x": value, "score": score, "tip": tip})
            rows[-1] |= dict(
                zip(
                    ("low", "high"),
                    np.clip([score - spread, score + spread], *problem.bounds),
                    strict=True,
                )
            )
        x = quantity("x", choice, type="log" if _spread_out(ticks) else "linear", padding=10)
        x["scale"]["nice"] = False
        x["axis"] = {"values": ticks, "format": "~g", "labelOverlap": "greedy", "tickCount": 99}
        title = f"validation {problem.axis}"
        layers = _banded(x, title, colour)
        layers.append(mark("circle", layers[1]["encoding"] | TIP, size=40, opacity=1))
        charts.append(layered(rows, layers, 260, 180))
    caption = "Means over the other choices, ± the standard deviation between runs."
    spec = side_by_side(charts)
    return (
        Figure("sensitivity", "Sensitivity to numeric choices", caption, spec) if charts else None
    )


def _banded(x: Spec, title: str | None, colour: Spec) -> list[Spec]:
    band = {"x": x, "y": quantity("low", title), "y2": {"field": "high"}, "color": colour}
    line = {"x": x, "y": quantity("score", title), "color": colour}
    return [mark("area", band, opacity=0.15), mark("line", line, strokeWidth=1.8)]


def heat_maps(study: Study, problem: Problem) -> Figure | None:
    """Pairs of numeric choices, the most important first."""
    numeric = _numeric(study, problem)
    if len(numeric) < 2:
        return None
    shares = ranks.importance(problem)
    numeric.sort(key=lambda choice: -shares.get(choice, 0))
    scores = pd.Series(mean(problem.val))
    charts: list[Spec] = []
    for a, b in itertools.combinations(numeric, 2):
        both = np.intersect1d(problem.concerned[a], problem.concerned[b])
        keys = [problem.values[choice][both] for choice in (a, b)]
        size = len(study.choices[a]) * len(study.choices[b])
        if len(charts) == 3 or size > _MOST_CELLS or min(len(set(key)) for key in keys) < 2:
            continue
        cells = scores[both].groupby(keys).mean().dropna()
        good = problem.sign * cells
        shades = (good - good.min()) / (good.max() - good.min() or 1)
        rows = [
            {"x": str(x), "y": str(y), "shade": shade, "dark": shade > 0.55}
            | {"text": (text := number(score, problem.digits)), "tip": f"{a}={x} {b}={y}: {text}"}
            for ((x, y), score), shade in zip(cells.items(), shades, strict=True)
        ]
        axes = row_axis("x", study.ordered(a), a), row_axis("y", study.ordered(b), b)
        charts.append(heat_map(rows, *axes, {"scheme": "blues", "domain": [0, 1]}))
    caption = f"Validation {problem.axis}, averaged over the other choices. Darker is better."
    spec = side_by_side(charts)
    return Figure("heat", "Pairs of numeric choices", caption, spec) if charts else None


def pareto_front(cost: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Marks the points that no other beats in one respect and at least equals in the other."""
    order = np.lexsort((-gain, cost))
    before = np.maximum.accumulate(np.concatenate([[-np.inf], gain[order][:-1]]))
    front = np.zeros(len(cost), bool)
    front[order] = gain[order] > before
    return front


def cost(study: Study, problem: Problem) -> Figure | None:
    board = study.board[(study.board["problem"] == problem.name) & (study.board["n"] > 0)]
    step = math.ceil(2 * len(study.board) / _MOST_POINTS)
    charts = []
    for column, title, digits in (("time_s", "seconds a run", 2), ("params", "parameters", 0)):
        known = board.dropna(subset=column)
        if known[column].nunique() < 2:
            continue
        spent, score = known[column].to_numpy(), problem.scale * known["val"].to_numpy()
        front = pareto_front(spent, problem.sign * score)
        rows = [
            {"x": x, "score": y, "front": on, "rank": str(rank) if on or len(known) <= 12 else ""}
            | {"tip": f"{name}: {number(y, problem.digits)}, {number(x, digits)} {title}"}
            for n, (name, rank, x, y, on) in enumerate(
                zip(known["choices"], known["rank"], spent, score, front, strict=True)
            )
            if on or n % step == 0
        ]
        x = quantity("x", title, type="log" if _spread_out(spent) else "linear", padding=14)
        x["scale"]["nice"] = False
        place = {"x": x, "y": quantity("score", f"validation {problem.axis}", padding=16)}
        best = {"transform": [{"filter": "datum.front"}]}
        layers = [
            mark("circle", place | TIP, color="#888", size=45, opacity=0.6),
            mark("line", place, interpolate="step-after", strokeWidth=1.5) | best,
            mark("circle", place | TIP, size=75, opacity=1) | best,
            mark("text", place | {"text": {"field": "rank"}}, dx=-7, dy=-9, color="#333"),
        ]
        charts.append(layered(rows, layers, 400, 220))
    caption = (
        "Each point is a design, numbered by its rank on the leaderboard. Blue marks the Pareto"
        " front: nothing cheaper scores as well."
    )
    runs = [run for designs in problem.stored for stored in designs for run in stored.ok]
    if any(run.shared_device for run in runs) or len({(run.device, run.path) for run in runs}) > 1:
        caption += (
            " The times do not compare: these runs shared a device, or differ in device or path."
        )
    if step > 1:
        caption += f" Of the other designs, one in {step} is drawn."
    return Figure("cost", "Score against cost", caption, side_by_side(charts)) if charts else None


def training(problem: Problem, methods: list[Method]) -> list[Figure | None]:
    """The learning curves, and the values that layers logged, of each method's best design."""
    best = [problem.best(method.on(problem)) for method in methods]
    designs = [design for design in best if design is not None]
    designs = sorted(designs, key=lambda d: -problem.sign * mean(problem.val[d]))[: len(PALETTE)]
    learning: list[Spec] = []
    logged: list[Spec] = []
    for design in sorted(designs):
        name = problem.labels[design]
        train, val = (curves(problem.stored[design], split) for split in ("train", "val"))
        if train and val:
            learning += _trace(train, "loss", "training loss", name)
            learning += _trace(val, "loss", "validation loss", name)
            learning += _trace(
                val, problem.metric, f"validation {problem.axis}", name, problem.scale
            )
            for key in set(train.keys) - {*val.keys, "eta"}:
                logged += _trace(train, key, key, name)
    keys = sorted({row["panel"] for row in logged}, key=_by_layer)[:_MOST_PANELS]
    logged = [row for key in keys for row in logged if row["panel"] == key]

    names = [problem.labels[design] for design in sorted(designs)]
    x = quantity("epoch", "epoch", nice=False) | {"axis": {"tickMinStep": 1, "format": "d"}}
    caption = (
        f"The best design of {'each' if len(designs) == len(methods) else 'each leading'} method:"
        " mean ± standard deviation over runs, within their range. A run that stopped early keeps"
        " its last value."
    )
    key = _COLLAPSE if any(key.startswith(("dcc", "pooler")) for key in keys) else ""
    figures: list[Figure | None] = []
    for kind, title, rows, height, note in [
        ("curves", "Learning curves", learning, 190, ""),
        ("diagnostics", "Values logged by layers", logged, 130, key),
    ]:
        if rows:
            colour = series("design", names)
            if colour["legend"]:  # A design keeps its colour in both, but may log nothing.
                colour["legend"]["values"] = sorted({r["design"] for r in rows}, key=names.index)
            chart = layered(rows, _banded(x, None, colour), 260, height)
            figures.append(Figure(kind, title, note + caption, panels(chart, 3, "y")))
    return figures


def _by_layer(key: str) -> tuple[list[int], str]:
    return [int(digits) for digits in re.findall(r"\d+", key)], key


def _trace(found: Curves, key: str, panel: str, design: str, scale: int = 1) -> list[Spec]:
    if key not in found.keys:
        return []
    at = np.unique(np.linspace(0, len(found.epochs) - 1, _MOST_EPOCHS).round().astype(int))
    values = scale * found.column(key)[:, at]
    middle, spread = values.mean(0), values.std(0, ddof=min(1, len(values) - 1))
    band = np.clip([middle - spread, middle + spread], values.min(0), values.max(0))
    return [
        {"panel": panel, "design": design, "epoch": epoch, "score": m, "low": low, "high": high}
        for epoch, m, low, high in zip(found.epochs[at], middle, *band, strict=True)
    ]
