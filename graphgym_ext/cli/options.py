"""Options that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any

from graphgym_ext.cli import FAILED_RUNS
from graphgym_ext.errors import InputError


def add_plugin(parser: argparse.ArgumentParser) -> None:
    """Adds ``--plugin``. Pass ``args.plugin`` to ``startup.load_graphgym``."""
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a .py file or module that registers your own components; may be repeated",
    )


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Adds the trailing ``key value ...`` pairs."""
    parser.add_argument("opts", nargs="*", metavar="key value", help="config keys to set")


def add_config(parser: argparse.ArgumentParser, *flags: str, about: str) -> None:
    parser.add_argument(*flags, dest="config", type=Path, required=True, metavar="YAML", help=about)


def add_grid(parser: argparse.ArgumentParser) -> None:
    """Adds the options of GraphGym's ``configs_gen.py``."""
    add = parser.add_argument
    add_config(parser, "--config", "--cfg", about="the base config")
    add("--grid", type=Path, required=True, metavar="FILE", help="the grid file")
    sampling = parser.add_mutually_exclusive_group().add_argument
    sampling(
        "--sample",
        type=positive,
        nargs="?",
        const=0,
        metavar="N",
        help="draw N designs at random, evenly over methods and datasets",
    )
    sampling(
        "--sample_alias",
        "--sample-alias",
        type=Path,
        metavar="FILE",
        help="controlled random search over the aliases that this file lists",
    )
    add(
        "--sample_num",
        "--sample-num",
        type=positive,
        metavar="N",
        help="settings drawn for each alias, or by --sample without N (default 10)",
    )
    add_budget(parser)


def add_no_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-report", "--no_report", action="store_true", help="skip report.html")


def add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config_budget",
        "--config-budget",
        type=Path,
        metavar="YAML",
        help="give every design as many parameters as this config has on the design's data",
    )


def grid_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the options of :func:`add_grid` as ``study.grid`` takes them."""
    from graphgym_ext.study.designs import Sampling
    from graphgym_ext.study.rows import read_aliases

    if args.sample_num and args.sample != 0 and not args.sample_alias:
        raise InputError("--sample_num needs --sample_alias. For N random designs, use --sample N.")
    counted = args.sample == 0 or args.sample_alias
    return {
        "rows": args.grid,
        "sample": (args.sample_num or Sampling.per_alias) if counted else args.sample,
        "sample_alias": args.sample_alias and read_aliases(args.sample_alias),
        "config_budget": args.config_budget,
    }


def run_study(args: argparse.Namespace, verb: str = "grid", **more: Any) -> int:
    """Calls ``study.<verb>`` with the options of :func:`add_execution`. Returns the exit code."""
    from graphgym_ext import study

    names = ("repeat", "workers", "executor", "shard", "dry_run", "command")
    done = getattr(study, verb)(
        args.config, overrides=args.opts, **{n: vars(args)[n] for n in names}, **more
    )
    if args.dry_run:
        return 0
    if args.mark_done and not done.statuses["missing"] and not done.statuses["failed"]:
        args.config.rename(f"{args.config}_done")
    outcome = done.new if args.shard else done.statuses
    return FAILED_RUNS if outcome["failed"] or outcome["diverged"] else 0


def add_execution(parser: argparse.ArgumentParser) -> None:
    """Adds the options that :func:`run_study` reads."""
    add = parser.add_argument
    add("--repeat", type=positive, default=1, metavar="N", help="runs of each design (default 1)")
    add(
        "--mark_done",
        "--mark-done",
        action="store_true",
        help="rename the config to <name>_done once every run has finished",
    )
    add("--dry-run", "--dry_run", action="store_true", help="check the configs, count, and stop")
    add(
        "--workers",
        type=_worker_count,
        metavar="N",
        help="processes (default: one a GPU, else one a usable core); 0 trains in this one",
    )
    add("--executor", choices=["local", "ray"], default="local", help="where runs train")
    add(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="train one of N parts; I counts from 0 or from 1, since N/N is 0/N",
    )


def positive(text: str) -> int:
    """Reads a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not '{text}'")
    return int(text)


def _worker_count(text: str) -> int:
    if not text.isdecimal() or int(text) > 1024:
        raise argparse.ArgumentTypeError(f"expected a whole number up to 1024, not '{text}'")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/([1-9]\d{0,3})", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I <= N < 10000, not '{text}'")
    return int(match[1]) % int(match[2]), int(match[2])
