"""Charts of the searches."""

import numpy as np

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
)
from graphgym_ext.report.numbers import number
from graphgym_ext.report.search import Tuned

_MOST_POINTS = 40


def budget(searches: list[Tuned]) -> Figure | None:
    rows: list[Spec] = []
    for one in searches:
        best = one.expected_best()
        # Among fewer, the best would mostly be a stopped trial, whose final score is unknown.
        sizes = np.linspace(max(1, len(best) // 4), len(best), _MOST_POINTS)
        for n in np.unique(sizes.round().astype(int)).tolist():
            rows.append(
                {"panel": f"{one.problem.name}, {one.problem.axis}", "method": one.label}
                | {"trials": n, "val": best[n - 1]}
                | {"tip": f"{one.label}, best of {n}: {number(best[n - 1], one.problem.digits)}"}
            )
    if not rows:
        return None
    place = {
        "x": quantity("trials", "trials", nice=False) | {"axis": {"tickMinStep": 1}},
        "y": quantity("val", "expected best validation score"),
        "color": series("method", (row["method"] for row in rows)),
    }
    chart = layered(rows, [mark("line", place), mark("circle", place | TIP, size=14)], 280, 190)
    caption = (
        "The mean best validation score among so many of a method's trials, taken at random."
        " A curve that still climbs at its end asks for more trials. It errs low on the left, since"
        " stopped trials count with the score that they had."
    )
    return Figure("budget", "Score against budget", caption, panels(chart, 3, "y"))


def keys(searches: list[Tuned]) -> Figure | None:
    rows: list[Spec] = [
        {"panel": one.problem.name, "method": one.label, "key": key, "shade": share}
        | {"dark": share > 0.55, "text": f"{share:.0%}", "tip": f"{one.label}, {key}: {share:.0%}"}
        for one in searches
        for key, share in one.importances().items()
    ]
    if not rows:
        return None
    x, y = (row_axis(field, (row[field] for row in rows)) for field in ("method", "key"))
    chart = heat_map(rows, x, y, {"scheme": "blues", "domain": [0, 1]}, step=70)
    caption = (
        "Each key's share in setting a method's best quarter of trials apart from the rest"
        " (PED-ANOVA). With a few dozen trials, only large shares mean much."
    )
    return Figure("keys", "Which keys mattered", caption, panels(chart, 3, ""))
