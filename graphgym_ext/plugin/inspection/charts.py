"""Small charts. Values are binned here, so that a chart's size never grows with the graph."""

from typing import Any

import altair as alt
import numpy as np
from torch import Tensor

BINS = 25


def chart(rows: list[dict[str, Any]], title: str) -> alt.Chart:
    return alt.Chart(alt.Data(values=rows), title=title, width=420, height=260)


def bars(values: dict[str, float], title: str, axis: str) -> alt.Chart:
    """Returns one bar a label, in the order given."""
    rows = [{"label": label, "value": value} for label, value in values.items()]
    return (
        chart(rows, title)
        .mark_bar()
        .encode(x=alt.X("value:Q", title=axis), y=alt.Y("label:N", title=None, sort=None))
    )


def histograms(
    groups: dict[str, Tensor], title: str, axis: str, span: tuple[float, float] | None = None
) -> alt.Chart:
    """Returns the distribution of each group's values, on common bins."""
    arrays = {name: values.double().numpy() for name, values in groups.items() if len(values)}
    edges = np.histogram_bin_edges(np.concatenate([[], *arrays.values()]), BINS, span)
    rows = [
        {"group": name, "from": low, "to": high, "share": count / len(values)}
        for name, values in arrays.items()
        for low, high, count in zip(
            edges[:-1].tolist(),
            edges[1:].tolist(),
            np.histogram(values, edges)[0].tolist(),
            strict=True,
        )
    ]
    legend = alt.Legend(title=None) if len(groups) > 1 else None
    return (
        chart(rows, title)
        .mark_bar(opacity=0.6)
        .encode(
            x=alt.X("from:Q", title=axis, bin="binned"),
            x2="to:Q",
            y=alt.Y("share:Q", title="share", stack=None, axis=alt.Axis(format="%")),
            color=alt.Color("group:N", legend=legend, sort=None),
        )
    )
