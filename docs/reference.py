"""Rewrites the generated parts of config.md and cli.md: python docs/reference.py [--check]"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from graphgym_ext.cli import parsers
from graphgym_ext.cli.startup import load_graphgym

MARK = "<!-- docs/reference.py writes the rest of this page. -->\n"


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(escape, line)) + " |" for line in lines)


def escape(text: str) -> str:
    parts = text.replace("|", r"\|").split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def config_page() -> Iterator[str]:
    load_graphgym()
    from graphgym_ext.config import reference, stock

    yield "## Components"
    named = [row for row in reference.components() if row[0] in stock.REGISTRIES]
    yield table(["key", "values"], ((f"`{k}`", code(v.split(", "))) for k, v in named))
    yield "## Keys"
    for group, rows in groupby(reference.keys(), lambda row: row[0].rpartition(".")[0]):
        yield f"### {group or 'Top level'}"
        yield table(["key", "default", "meaning"], ((f"`{k}`", f"`{d}`", m) for k, d, m in rows))
    yield "## Refused keys"
    yield "These are accepted only with a value that asks for nothing, such as GraphGym's default."
    reasons = stock.REFUSED | {key: reason for key, (_, reason) in stock.FOREIGN.items()}
    keys = {why: [key for key in reasons if reasons[key] == why] for why in reasons.values()}
    yield table(["keys", "why"], ((code(names), why) for why, names in keys.items()))
    yield "## Keys that change no score"
    yield f"Changing these retrains nothing: {code(stock.NEUTRAL)}."
    yield f"No built-in component reads these: {code(stock.IDLE)}."


def cli_page() -> Iterator[str]:
    for name, parser in parsers()[1].items():
        yield f"## {name}"
        yield parser.description or ""
        actions = [action for action in parser._actions if action.dest != "help"]
        yield table(["argument", "meaning"], ((f"`{usage(a)}`", a.help or "") for a in actions))


def usage(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return " ".join([*action.option_strings[:1], *([] if action.nargs == 0 else [str(value)])])


def main() -> str | None:
    for name, parts in ("config.md", config_page()), ("cli.md", cli_page()):
        path = Path(__file__).with_name(name)
        old = path.read_text(encoding="utf-8")
        new = old[: old.index(MARK)] + MARK + "\n" + "\n\n".join(parts) + "\n"
        if "--check" in sys.argv and new != old:
            return f"docs/{name} is out of date. Run: python docs/reference.py"
        if new != old:
            path.write_text(new, encoding="utf-8")
    return None


if __name__ == "__main__":
    sys.exit(main())
