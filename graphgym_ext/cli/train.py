"""Train one design, with one or more seeds."""

import argparse
from pathlib import Path

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg",
        "--config",
        dest="config",
        type=Path,
        required=True,
        metavar="YAML",
        help="the config",
    )
    options.add_execution(parser)
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    from graphgym_ext.cli.session import run_study
    from graphgym_ext.grid.designs import single

    return run_study(single(args.config, args.opts), args, report=False)
