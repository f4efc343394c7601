"""The pieces that the charts share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]
TIP = {"description": {"field": "tip"}}  # Read out by screen readers, and shown on hover.


@dataclass
class Figure:
    kind: str
    title: str
    caption: str
    spec: Spec
    section: int = 0  # The number of its problem, if it shows only one.


def quantity(field: str, title: str | None, **scale: Any) -> Spec:
    scale = {"zero": False, **scale}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def category(field: str, order: Iterable[str], title: str | None = None, **scale: Any) -> Spec:
    scale = {"domain": list(dict.fromkeys(order)), **scale}
    return {"field": field, "type": "nominal", "title": title, "scale": scale}


def row_axis(field: str, order: Iterable[str], title: str | None = None) -> Spec:
    axis = {"ticks": False, "domain": False, "labelPadding": 8, "titlePadding": 10}
    return category(field, order, title) | {"axis": axis}


def series(field: str, order: Iterable[str], title: str | None = None) -> Spec:
    """Colours with a legend underneath, where long names have room."""
    colour = category(field, order, title)
    names = colour["scale"]["domain"]
    columns = max(1, 110 // (max(map(len, names)) + 6))
    legend = {"orient": "bottom", "columns": columns, "symbolOpacity": 1, "columnPadding": 18}
    return colour | {"legend": legend if len(names) > 1 else None}


def mark(kind: str, encoding: Spec, **style: Any) -> Spec:
    """A layer. Only those with a tip are labelled, which keeps the drawing small."""
    return {
        "mark": {"type": kind, "aria": "description" in encoding, **style},
        "encoding": encoding,
    }


def layered(rows: list[Spec], layers: list[Spec], width: Any, height: Any) -> Spec:
    return {"data": {"values": rows}, "layer": layers, "width": width, "height": height}


def panels(chart: Spec, columns: int, independent: str) -> Spec:
    """Repeats a chart for each ``panel`` in its data, in order of appearance."""
    rows = chart["data"]["values"]
    order = {name: at for at, name in enumerate(dict.fromkeys(row["panel"] for row in rows))}
    return {
        "data": {"values": [row | {"order": order[row["panel"]]} for row in rows]},
        "facet": {"field": "panel", "title": None, "sort": {"field": "order", "op": "min"}},
        "spec": {key: value for key, value in chart.items() if key != "data"},
        "columns": columns,
        "spacing": 24,
        "resolve": {"scale": dict.fromkeys(independent, "independent")},
    }


def side_by_side(charts: list[Spec], columns: int = 3, colours: str = "shared") -> Spec:
    resolve = {"scale": {"color": colours}}
    return {"concat": charts, "columns": columns, "spacing": 36, "resolve": resolve}


def heat_map(rows: list[Spec], x: Spec, y: Spec, scale: Spec, step: int = 46) -> Spec:
    """Cells coloured by ``shade`` and labelled with ``text``, in white where ``dark``."""
    place = {"x": x | {"axis": {**x["axis"], "labelAngle": 0}}, "y": y}
    names = x["scale"]["domain"]
    needed = 8 * max(map(len, names))
    if needed * len(names) <= 480:
        step = max(step, needed)
    elif needed > step:
        place["x"]["axis"]["labelAngle"] = -40
    colour = {"field": "shade", "type": "quantitative", "scale": scale, "legend": None}
    ink = {"condition": {"test": "datum.dark", "value": "white"}, "value": "black"}
    layers = [
        mark("rect", {**place, "color": colour, **TIP}, stroke="white"),
        mark("text", {**place, "text": {"field": "text"}, "color": ink}, fontSize=11),
    ]
    return layered(rows, layers, {"step": step}, {"step": 26})
