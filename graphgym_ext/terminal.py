"""What commands print: progress, tables and counts. Users' text is never read as markup."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

_REFRESH_S, _LOG_S = 0.25, 30.0


def console(stderr: bool = False) -> Console:
    """Returns a console that prints text as it is, and does not fold lines in a pipe."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        width=160 if piped else None,
        force_jupyter=False,
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


class Bar:
    """Progress with the time left: a bar in a terminal, an occasional line in a log.

    Items are counted when they finish, and their steps, if known, on the way. No thread draws
    it, because workers are forked while it shows.
    """

    def __init__(
        self, title: str, items: int, unit: str, steps: int | None = None, quiet: bool = False
    ) -> None:
        self.title, self.items, self.unit, self.steps = title, items, unit, steps or items
        self.items_done = self.steps_seen = self.steps_used = self.steps_allowed = 0
        self.console = console(stderr=True)
        self.start = time.monotonic()
        self.drawn = math.inf if quiet else self.start
        self.shown = self.console.is_terminal and not quiet
        self.bar = Progress(
            TextColumn(title),
            BarColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.bar.add_task("", total=1.0)

    def __enter__(self) -> Self:
        if self.shown:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.shown:
            self.bar.stop()

    def step(self, count: int) -> None:
        self.steps_seen += count
        self._draw()

    def finish(self, count: int, used: int | None = None, allowed: int | None = None) -> None:
        """Counts items that took ``used`` of their ``allowed`` steps."""
        self.items_done += count
        self.steps_used += count if used is None else used
        self.steps_allowed += count if allowed is None else allowed
        self._draw()

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def _draw(self) -> None:
        now = time.monotonic()
        if now - self.drawn < (_REFRESH_S if self.console.is_terminal else _LOG_S):
            return
        self.drawn = now
        under_way = max(self.steps_seen - self.steps_used, 0)
        share = min((self.steps_allowed + under_way) / self.steps, 1.0)
        text = f"{self.items_done:,}/{self.items:,} {self.unit}, {duration(now - self.start)}"
        if share:
            text += f", about {duration((now - self.start) * (1 - share) / share)} left"
        if self.console.is_terminal:
            self.bar.update(self.task, completed=share, description=text, refresh=True)
        else:
            self.say(f"{self.title}: {text}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], numbers: int = 0) -> None:
    """Prints a table whose last ``numbers`` columns are aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        number = index >= len(header) - numbers
        table.add_column(
            name, justify="right" if number else "left", overflow="fold", no_wrap=number
        )
    for row in rows:
        table.add_row(*map(str, row))
    out = console()
    with out.capture() as capture:
        out.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
