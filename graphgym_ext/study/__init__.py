"""Studies from Python. The commands call :func:`grid` and :func:`tune` too."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from graphgym_ext.config.plugins import load as load_plugin
from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import Overrides, as_mapping
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data.cache import seeded
from graphgym_ext.errors import InputError
from graphgym_ext.report import Study
from graphgym_ext.report.write import write_report
from graphgym_ext.study import designs
from graphgym_ext.study.given import Given
from graphgym_ext.study.result import Result
from graphgym_ext.study.rows import Block, Row, from_dicts, read_grid
from graphgym_ext.study.session import Execution, Session
from graphgym_ext.study.watch import Epoch, OnEpoch

__all__ = ["Epoch", "Result", "grid", "tune"]

TRIALS = 48

Source = str | Path | Config
Rows = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def grid(
    config: Source,
    rows: Rows | None = None,
    repeat: int = 1,
    data: Any = None,
    *,
    name: str | None = None,
    overrides: Overrides = (),
    sample: int | None = None,
    sample_alias: Sequence[str] | None = None,
    config_budget: Source | None = None,
    plugins: Sequence[str | Path] = (),
    workers: int | None = None,
    executor: str = "local",
    shard: tuple[int, int] | None = None,
    report: bool = True,
    dry_run: bool = False,
    quiet: bool = False,
    on_epoch: OnEpoch | None = None,
    command: str = "",
) -> Result:
    """Trains the runs of a grid that its results folder lacks, and returns all of them.

    Args:
        config: A YAML file, or a dict of nested or dotted keys.
        rows: A grid file, a dict from ``"key"`` or ``"key alias"`` to values, or a list of such
            dicts, whose designs are united. Without rows there is one design.
        repeat: The runs of each design.
        data: A PyG ``Data``, a list of them, a dataset, or a dict of those by name.
        name: The results folder's name under ``out_dir``.
        overrides: Keys that win over the config and the rows.
        sample: Draws this many designs or, with ``sample_alias``, settings for each alias.
        config_budget: A config whose number of parameters every design gets.
        plugins: Files or modules that register components.
        workers: The number of processes. With 0, all runs train in this one.
        executor: ``"local"`` or ``"ray"``.
        shard: ``(I, N)`` trains one of N parts.
        report: Whether to write ``report.html``.
        dry_run: Checks and counts the designs, and trains nothing.
        quiet: Prints nothing but failures.
        on_epoch: Is called in this process with each :class:`Epoch` of each run.
        command: The command line that does the same, to be kept with the results.

    In ``config`` and ``rows``, a class or a function may stand for a layer's or a model's name.
    """
    how, given = Execution(repeat, workers, executor, shard), _with_plugins(plugins)
    found = expand(config, rows, overrides, sample, sample_alias, config_budget, data, given)
    session = Session(_named(found, name), how, quiet, on_epoch)
    return _run(session, given, report, dry_run, command)


def tune(
    config: Source,
    rows: Rows | None = None,
    space: Rows | None = None,
    trials: int = TRIALS,
    repeat: int = 1,
    data: Any = None,
    *,
    name: str | None = None,
    overrides: Overrides = (),
    config_budget: Source | None = None,
    plugins: Sequence[str | Path] = (),
    workers: int | None = None,
    executor: str = "local",
    shard: tuple[int, int] | None = None,
    report: bool = True,
    dry_run: bool = False,
    quiet: bool = False,
    on_epoch: OnEpoch | None = None,
    command: str = "",
) -> Result:
    """Gives each design of a grid the same search, and trains the winners on fresh seeds.

    Args:
        space: Rows whose values may also be ``"uniform(a,b)"``, ``"loguniform(a,b)"`` or
            ``"int(a,b)"``. By default, the ranges that the keys declare.
        trials: The settings that each design tries.
        repeat: The final runs of each design. Each split among them chooses its own winner.
        dry_run: Loads the data, and gives the ranges and the cost.

    The other arguments are those of :func:`grid`.
    """
    from graphgym_ext.study.search import ranges
    from graphgym_ext.study.search.session import Tuning  # Loads Optuna.

    how, given = Execution(repeat, workers, executor, shard), _with_plugins(plugins)
    found = expand(config, rows, overrides, None, None, config_budget, data, given, "tune")
    blocks = _blocks(space, given)
    with given.installed():
        searched = None if space is None else ranges.from_rows(blocks, found.template)
        session = Tuning(searched, trials, _named(found, name), how, quiet, on_epoch)
    return _run(session, given, report, dry_run, command)


def _with_plugins(plugins: Sequence[str | Path]) -> Given:
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        load_plugin(str(plugin))
    return Given()


def _named(found: designs.Grid, name: str | None) -> designs.Grid:
    if name is not None and (Path(name).name != name or name in ("", "..")):
        raise InputError(f"name must be a folder's own name, not {name!r}. See out_dir.")
    found.name = name or found.name
    return found


def _blocks(rows: Rows | None, given: Given) -> list[Block]:
    if isinstance(rows, str | Path):
        return read_grid(Path(rows))
    dicts: Any = [rows] if rows and isinstance(rows, Mapping) else list(rows or ())
    return from_dicts(dicts, given.named)


def _run(session: Session, given: Given, report: bool, dry_run: bool, command: str) -> Result:
    found = session.grid
    with given.installed(), _leaving_no_trace(found.designs[0].config):
        if dry_run:
            session.preview()
            return Result(found.folder, None, given, session.trained)
        session.run(command, given.names)
    result = Result(found.folder, Study(found.folder), given, session.trained)
    if not session.quiet:
        print(f"\n{result}")
    if report and result.statuses["ok"] and not result.statuses["missing"]:
        session.say(f"Report: {write_report(result.study)}")
    return result


def expand(
    config: Source,
    rows: Rows | None,
    overrides: Overrides = (),
    sample: int | None = None,
    sample_alias: Sequence[str] | None = None,
    config_budget: Source | None = None,
    data: Any = None,
    given: Given | None = None,
    verb: str = "grid",
) -> designs.Grid:
    """Returns the designs that :func:`grid` would train."""
    given = given or Given()

    def read(source: Source) -> designs.Source:
        return given.named("", source) if isinstance(source, Mapping) else Path(source)

    source, baseline = read(config), read(config_budget) if config_budget else None
    pinned = given.named("", as_mapping(overrides))
    blocks, file = _blocks(rows, given), Path(rows) if isinstance(rows, str | Path) else None
    names = [] if data is None else given.add_data(data)
    if names and not any(row.key == "dataset.name" for block in blocks for row in block):
        if len(names) == 1:
            pinned["dataset.name"] = names[0]
        else:
            blocks = [[Row("dataset.name", "dataset", names, "data"), *b] for b in blocks or [[]]]
    sampling = designs.Sampling(sample)
    if sample_alias:
        sampling = designs.Sampling(None, list(sample_alias), sample or sampling.per_alias)
    with given.installed():
        if blocks:
            found = designs.expand(source, blocks, pinned, sampling, file, verb)
        else:
            found = designs.single(source, pinned, verb)
        if baseline:
            if any(design.config["model"]["budget"] for design in found.designs):
                raise InputError("Set either model.budget or --config_budget, not both.")
            found.baseline = read_yaml(baseline)
    if unused := set(names) - {design.config["dataset"]["name"] for design in found.designs}:
        raise InputError(f"data holds {', '.join(sorted(unused))}, which no dataset.name asks for.")
    return found


@contextmanager
def _leaving_no_trace(config: Config) -> Iterator[None]:
    """Runs that train in this process change ``cfg``, the generators and the number of threads."""
    threads = torch.get_num_threads()
    try:
        with live(config), seeded(0), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
