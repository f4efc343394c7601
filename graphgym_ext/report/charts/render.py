"""Drawing charts. The page and the figure files show the same SVG."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import vl_convert

from graphgym_ext.results.files import to_json, write_atomic

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"]
_TEXT = {"labelFontSize": 11, "titleFontSize": 12, "labelColor": "#333", "titleColor": "#333"}
_THEME = {
    "font": "Arial, Helvetica, sans-serif",
    "range": {"category": PALETTE},
    "mark": {"color": PALETTE[0]},
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "offset": 10},
    "axis": {
        **_TEXT,
        **{"titleFontWeight": "normal", "labelLimit": 380, "gridColor": "#e8e8e8"},
        **{"domainColor": "#999", "tickColor": "#999"},
    },
    "axisQuantitative": {"tickCount": 5},
    "legend": {**_TEXT, "labelLimit": 420, "titleFontWeight": "normal"},
    "header": {**_TEXT, "labelFontSize": 12, "labelFontWeight": "bold", "labelPadding": 4},
}
# Control characters, as JSON spells them, are not allowed in XML: the renderer aborts on them.
_NOT_IN_XML = re.compile(r"(\\\\)|\\u00[01].|\\[bf]|[\ufffe\uffff]")
_SHOWN_AS: dict[str, Callable[[str], bytes]] = {
    "svg": str.encode,
    "pdf": vl_convert.svg_to_pdf,
    "png": lambda svg: vl_convert.svg_to_png(svg, scale=2),
}


def to_svg(chart: Any) -> str:
    """Draws a Vega-Lite spec or an Altair chart. It may load nothing from the network."""
    spec = chart if isinstance(chart, dict) else chart.to_dict()
    text = _NOT_IN_XML.sub(lambda found: found[1] or "\ufffd", to_json(spec).decode())
    return vl_convert.vegalite_to_svg(text, config=_THEME, allowed_base_urls=[])


def save_svg(svg: str, folder: Path, name: str, formats: Sequence[str]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.{suffix}" for suffix in formats]
    for path, suffix in zip(paths, formats, strict=True):
        write_atomic(path, _SHOWN_AS[suffix](svg))
    return paths


def save_charts(
    charts: Mapping[str, Any], folder: str | Path, formats: Sequence[str] = ("pdf", "svg")
) -> list[Path]:
    """Writes each Altair chart or Vega-Lite spec as ``<name>.pdf``, ``.svg`` or ``.png``."""
    return [
        path
        for name, chart in charts.items()
        for path in save_svg(to_svg(chart), Path(folder), name, formats)
    ]
