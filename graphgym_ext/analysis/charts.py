"""Small charts. Values are binned here, so that a chart's size never grows with the graph."""

import numpy as np
from torch import Tensor

from graphgym_ext.report.charts.parts import Spec, layered, mark, quantity, row_axis, series

BINS = 25
SHARE = quantity("share", "share", zero=True) | {"axis": {"format": "%"}, "stack": None}

# What each ``describe`` returns: figures by label, and charts by file name.
Findings = tuple[dict[str, float], dict[str, Spec]]


def chart(rows: list[Spec], title: str, *layers: Spec) -> Spec:
    return layered(rows, list(layers), 420, 260) | {"title": title}


def hidden(field: str) -> Spec:
    """A coordinate whose values mean nothing."""
    return quantity(field, None) | {"axis": None}


def bars(values: dict[str, float], title: str, axis: str) -> Spec:
    """Returns one bar a label, in the order given."""
    rows = [{"label": label, "value": value} for label, value in values.items()]
    place = {"x": quantity("value", axis, zero=True), "y": row_axis("label", values)}
    return chart(rows, title, mark("bar", place))


def histograms(
    groups: dict[str, Tensor], title: str, axis: str, span: tuple[float, float] | None = None
) -> Spec:
    """Returns the distribution of each group's values, on common bins."""
    arrays = {name: values.double().numpy() for name, values in groups.items() if len(values)}
    edges = np.histogram_bin_edges(np.concatenate([[], *arrays.values()]), BINS, span)
    rows = [
        {"group": name, "from": edges[at], "to": edges[at + 1], "share": count / len(values)}
        for name, values in arrays.items()
        for at, count in enumerate(np.histogram(values, edges)[0])
    ]
    place = {"x": quantity("from", axis) | {"bin": "binned"}, "x2": {"field": "to"}, "y": SHARE}
    return chart(rows, title, mark("bar", place | {"color": series("group", groups)}, opacity=0.6))
