"""Options that several commands share."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from graphgym_ext.errors import InputError

if TYPE_CHECKING:
    from graphgym_ext.study.designs import Grid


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
    """Adds the options of GraphGym's ``configs_gen.py``, for :func:`read_study`."""
    add = parser.add_argument
    add_config(parser, "--config", "--cfg", about="the base config")
    add("--grid", type=Path, required=True, metavar="FILE", help="the grid file")
    sampling = parser.add_mutually_exclusive_group().add_argument
    sampling(
        "--sample", type=positive, nargs="?", const=0, metavar="N", help="draw N designs at random"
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
    add(
        "--config_budget",
        "--config-budget",
        type=Path,
        metavar="YAML",
        help="give every design as many parameters as this config has on the design's data",
    )


def read_study(args: argparse.Namespace) -> "Grid":
    """Returns the designs that the options of :func:`add_grid` describe."""
    from graphgym_ext.config.reading import read_yaml
    from graphgym_ext.study.designs import Sampling, expand

    if args.sample_num and args.sample != 0 and not args.sample_alias:
        raise InputError("--sample_num needs --sample_alias. For N random designs, use --sample N.")
    number = args.sample_num or Sampling.per_alias
    count = number if args.sample == 0 else args.sample
    study = expand(args.config, args.grid, args.opts, Sampling(count, args.sample_alias, number))
    if args.config_budget:
        if any(design.config["model"]["budget"] for design in study.designs):
            raise InputError("Set either model.budget or --config_budget, not both.")
        study.baseline = read_yaml(args.config_budget)
    return study


def add_execution(parser: argparse.ArgumentParser) -> None:
    """Adds the options that ``session.run_study`` reads."""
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
