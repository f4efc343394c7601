"""Tables as LaTeX, Markdown and CSV. Whatever users named things, it stays text."""

import re
from functools import lru_cache

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from graphgym_ext.report.tables import Cell, Table
from graphgym_ext.results import layout

# After a row's end, [ and * would be read as arguments of \\. The others form ligatures or change.
_CHARACTERS = {"[": "{[}", "*": "{*}", "-": "{-}", "`": "{`}", "|": r"\textbar{}", "−": "$-$"}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(c): tex for c, tex in _CHARACTERS.items()}),
        "defaults",
    ],
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


@lru_cache(maxsize=4096)
def _tex(text: str) -> str:
    # A lone hyphen needs no braces, and reads better without.
    return re.sub(r"\{-\}(?!\{-\})", "-", _ENCODER.unicode_to_latex(" ".join(text.split())))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _cells(row: list[str | Cell]) -> list[Cell]:
    return [cell if isinstance(cell, Cell) else Cell(cell, "text") for cell in row]


def to_latex(table: Table, label: str) -> bytes:
    """A floating table that needs ``booktabs``."""
    styles = {"best": r"\textbf{%s}", "second": r"\underline{%s}"}
    body = [[styles.get(c.style, "%s") % _tex(c.text) for c in _cells(row)] for row in table.rows]
    # Notes are too long for a column of a page, and go under their row.
    width = len(table.header) - (table.header[-1] == "note" and not table.numeric[-1])
    rows = []
    for row in body:
        rows.append(" & ".join(row[:width]) + r" \\")
        if any(row[width:]):
            rows.append(rf" & \multicolumn{{{width - 1}}}{{l}}{{\emph{{{row[-1]}}}}} \\")
    alignment = "".join("r" if right else "l" for right in table.numeric[:width])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_tex(table.caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip" + (r"\scriptsize\setlength{\tabcolsep}{3pt}" if width > 6 else ""),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(map(_tex, table.header[:width])) + r" \\",
        *(r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def to_markdown(table: Table) -> bytes:
    styles = {"best": "**%s**", "second": "<ins>%s</ins>"}
    rows = [
        [_markdown(name) for name in table.header],
        ["---:" if right else "---" for right in table.numeric],
        *([styles.get(c.style, "%s") % _markdown(c.text) for c in _cells(r)] for r in table.rows),
    ]
    lines = [*(f"| {' | '.join(row)} |" for row in rows), "", _markdown(table.caption)]
    return "".join(f"{line}\n" for line in lines).encode()


def to_csv(table: Table) -> bytes:
    return layout.to_csv(table.records)
