"""Expand a grid, train it, aggregate and report. Run it again to resume."""

import argparse

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_grid(parser)
    options.add_execution(parser)
    options.add_no_report(parser)
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    return options.run_study(args, **options.grid_arguments(args), report=not args.no_report)
