"""Charts of the whole grid: effects, ranks, importance, and problems against each other."""

import math

import numpy as np
import pandas as pd

from graphgym_ext.report import ranks, tables, wording
from graphgym_ext.report.charts.parts import (
    TIP,
    Figure,
    Spec,
    category,
    heat_map,
    layered,
    mark,
    panels,
    quantity,
    row_axis,
    side_by_side,
)
from graphgym_ext.report.charts.render import PALETTE
from graphgym_ext.report.comparisons import (
    ALPHA,
    EQUAL,
    HELPS,
    HURTS,
    UNCLEAR,
    UNTESTED,
    WITHHELD,
    Comparison,
)
from graphgym_ext.report.methods import Method
from graphgym_ext.report.numbers import number, probability
from graphgym_ext.report.study import Study
from graphgym_ext.terminal import count

_MOST_EFFECTS, _MOST_RANKED = 30, 16
_VERDICTS = {
    HELPS: (PALETTE[0], "circle"),
    HURTS: (PALETTE[3], "diamond"),
    EQUAL: (PALETTE[2], "triangle"),
    WITHHELD: ("#bbbbbb", "triangle-down"),
    UNCLEAR: ("#777777", "square"),
    UNTESTED: ("#bbbbbb", "cross"),
}


def effects(comparisons: list[Comparison]) -> Figure | None:
    """A forest plot of the comparisons."""
    named = [(wording.question(c), c) for c in comparisons if c.n]
    if not named:
        return None
    by_size = dict.fromkeys(name for name, _ in sorted(named, key=lambda x: -abs(x[1].difference)))
    shown = set(list(by_size)[:_MOST_EFFECTS])
    rows = [_effect(name, c) for name, c in named if name in shown]
    verdicts = [verdict for verdict in _VERDICTS if any(r["verdict"] == verdict for r in rows)]
    colours, shapes = zip(*(_VERDICTS[verdict] for verdict in verdicts), strict=True)
    legend = {"legend": {"orient": "bottom"}}
    place = {
        "y": row_axis("name", (row["name"] for row in rows)),
        "color": category("verdict", verdicts, range=colours) | legend,
    }
    title = "difference from the baseline"
    shape = category("verdict", verdicts, range=shapes) | legend
    point = {"x": quantity("difference", title, zero=True, padding=8), "shape": shape, **TIP}
    span = {"x": quantity("low", title, zero=True, padding=8), "x2": {"field": "high"}}
    layers = [
        mark("rule", {"x": {"datum": 0}}, color="#333"),
        mark("rule", place | span, strokeWidth=2),
        mark("point", place | point, filled=True, size=70, opacity=1),
    ]
    across = len({row["panel"] for row in rows})
    columns = 2 if across == 4 else min(across, 3)
    chart = layered(rows, layers, [480, 340, 230][columns - 1], {"step": 22})
    caption = "Bars are 95% intervals, each on its own. Colours show the corrected verdict."
    if len(by_size) > len(shown):
        caption += f" The {len(shown)} largest of {len(by_size)} are drawn."
    return Figure(
        "effects", "Methods against their baselines", caption, panels(chart, columns, "x")
    )


def _effect(name: str, c: Comparison) -> Spec:
    digits = c.problem.digits
    return {
        "panel": f"{c.problem.name}, {c.problem.axis}{', lower is better' * (c.problem.sign < 0)}",
        "name": name,
        "verdict": c.verdict,
        "difference": c.difference,
        "low": max(c.difference - c.half_width, tables.possible(c)[0]),
        "high": min(c.difference + c.half_width, tables.possible(c)[1]),
        "tip": f"{name}: {number(c.difference, digits, '+')}"
        f" ({tables.difference(c)[1]}), {c.verdict}",
    }


def choice_ranks(study: Study) -> Figure | None:
    charts = []
    for choice, values in study.choices.items():
        if len(values) > _MOST_RANKED or len(table := ranks.choice_ranks(study, choice)) < 2:
            continue
        rows, means = [], []
        for value, column in table.items():
            for rank, share in column.value_counts(normalize=True).items():
                tip = f"{choice}={value} has rank {rank:g} in {share:.0%} of setups"
                rows.append({"value": value, "rank": rank, "share": share, "tip": tip})
            tip = f"{choice}={value} has average rank {column.mean():.2f}"
            means.append({"value": value, "rank": column.mean(), "tip": tip})
        x = quantity("rank", "rank (1 is best)", domain=[0.6, len(values) + 0.4], nice=False)
        x["axis"] = {"values": list(range(1, len(values) + 1)), "format": "d", "tickCount": 99}
        place = {"x": x, "y": row_axis("value", study.ordered(choice)), **TIP}
        size = quantity("share", None, domain=[0, 1], range=[0, 650]) | {"legend": None}
        layers = [
            mark("circle", place | {"size": size}, color=PALETTE[5], opacity=0.7),
            mark("tick", place, color="black", thickness=3, size=18, opacity=1)
            | {"data": {"values": means}},
        ]
        title = f"{choice} ({count(len(table), 'setup')})"
        charts.append(layered(rows, layers, 220, {"step": 28}) | {"title": title})
    caption = (
        "A setup is a dataset and one setting of all other choices. Within each, the values are"
        " ranked on validation. Discs show how often a value has each rank; a line, its average."
    )
    return Figure("ranks", "Ranks of each value", caption, side_by_side(charts)) if charts else None


def importance(study: Study) -> Figure | None:
    rows: list[Spec] = [
        {"problem": problem.name, "choice": choice, "shade": share, "dark": share > 0.55}
        | {"text": f"{share:.0%}", "tip": f"{choice} explains {share:.1%} on {problem.name}"}
        for problem in study.problems
        if len(problem.concerned) > 1
        for choice, share in ranks.importance(problem).items()
    ]
    if not rows:
        return None
    order = pd.DataFrame(rows).groupby("choice")["shade"].sum().sort_values().index[::-1]
    x, y = row_axis("problem", (row["problem"] for row in rows)), row_axis("choice", order)
    caption = (
        "The share of the variance between the designs' validation scores that each choice explains"
        " alone. The rest comes from interactions and noise."
    )
    chart = heat_map(rows, x, y, {"scheme": "blues", "domain": [0, 1]}, step=70)
    return Figure("importance", "Importance of each choice", caption, chart)


def similarity(study: Study) -> Figure | None:
    rows = [
        {"a": a, "b": b, "shade": tau, "dark": abs(tau) > 0.6, "text": number(tau, 2)}
        | {"tip": f"{a} and {b}: {number(tau, 2)}"}
        for (a, b), tau in ranks.similarity(study).stack().items()
        if a != b and math.isfinite(tau)
    ]
    if not rows:
        return None
    names = [row["a"] for row in rows]
    scale = {"scheme": "blueorange", "domain": [-1, 1], "reverse": True}
    caption = (
        "Kendall's rank correlation of the designs' validation scores. Near 1, what works on one"
        " dataset works on the other."
    )
    chart = heat_map(rows, row_axis("a", names), row_axis("b", names), scale, step=62)
    return Figure("similarity", "Similarity of datasets", caption, chart)


def critical_difference(study: Study, methods: list[Method]) -> Figure | None:
    found = ranks.critical_difference(study, methods)
    if found is None:
        return None
    bars = [{"low": a, "high": b, "at": 10 + 8 * n} for n, (a, b) in enumerate(found.groups)]
    rows: list[Spec] = [
        {"rank": rank, "text": f"{name} ({rank:.2f})", "at": 26 + 8 * len(bars) + 20 * n}
        for n, (name, rank) in enumerate(found.ranks.items())
    ]
    title = f"average rank on {found.problems} datasets (critical difference {found.distance:.2f})"
    x = quantity("rank", title, domain=[1, len(rows)], nice=False)
    ticks = np.arange(1, len(rows) + 1)
    x["axis"] = {"orient": "top", "grid": False, "values": ticks, "format": "d", "tickCount": 99}
    y = {"field": "at", "type": "quantitative", "scale": None}
    label = {"x": {"value": -16}, "y": y, "text": {"field": "text"}}
    span = {"x": x | {"field": "low"}, "x2": {"field": "high"}, "y": y}
    layers = [
        mark("rule", {"x": x, "y": y, "y2": {"value": 0}}, color="#888"),
        mark("rule", {"x": x, "x2": {"value": -10}, "y": y}, color="#888"),
        mark("text", label, align="right", color="#333", fontSize=11),
        mark("rule", span, strokeWidth=4, strokeCap="round") | {"data": {"values": bars}},
    ]
    verdict = "finds that the methods differ" if found.p <= ALPHA else "finds no difference"
    caption = (
        f"Methods are ranked by their best-tuned test score. Friedman's test {verdict}"
        f" (p = {probability(found.p)}). A bar joins methods that Nemenyi's test cannot tell apart."
    )
    if found.problems < 5:
        caption += " With so few datasets, these tests have little power."
    chart = layered(rows, layers, 440, rows[-1]["at"] + 6)
    return Figure("critical-difference", "Average ranks across datasets", caption, chart)
