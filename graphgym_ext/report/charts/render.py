"""Drawing charts. The page and the figure files show the same SVG."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from graphgym_ext.report.charts import draw
from graphgym_ext.results.layout import to_json

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"]
_TEXT = {"labelFontSize": 11, "titleFontSize": 12, "labelColor": "#333", "titleColor": "#333"}
_THEME = {
    "font": "Arial, Helvetica, sans-serif",
    "range": {"category": PALETTE},
    "mark": {"color": PALETTE[0]},
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "offset": 10, "limit": 700},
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
_FORMATS = ("pdf", "svg")


def save_charts(charts: Mapping[str, Any], folder: Path) -> tuple[list[str], str]:
    """Writes each Vega-Lite spec as ``<name>.pdf`` and ``.svg``.

    Returns the names of those drawn, and why the rest were not. The renderer gets a process of its
    own, because it aborts under a limit on address space, and hangs in a fork once it has run.
    """
    text = b"".join(map(to_json, [_THEME, *charts.values()])).decode()
    text = _NOT_IN_XML.sub(lambda found: found[1] or "\ufffd", text)
    if not charts:
        return [], ""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
        program = [sys.executable, "-P", draw.__file__, drafts, *_FORMATS]
        done = subprocess.run(program, input=text.encode(), capture_output=True)
        drawn = list(charts)[: len(done.stdout.split())]
        for (number, name), suffix in product(enumerate(drawn), _FORMATS):
            Path(drafts, f"{number}.{suffix}").replace(folder / f"{name}.{suffix}")
    if len(drawn) == len(charts):
        return drawn, ""
    said = done.stderr.decode(errors="replace").strip().splitlines()
    cause = said[-1] if done.returncode == 1 and said else "`ulimit -v` is a common cause"
    return drawn, f"The chart renderer stopped with code {done.returncode} ({cause})."
