"""Give every design of a grid the same search, and compare the winners."""

import argparse
from pathlib import Path

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_config(parser, "--config", "--cfg", about="the base config")
    add("--grid", type=Path, metavar="FILE", help="the methods and datasets to compare")
    add("--space", type=Path, metavar="FILE", help="what to search (default: each key's own range)")
    add("--trials", type=options.positive, metavar="N", help="trials of each design (default 48)")
    options.add_budget(parser)
    options.add_execution(parser)
    options.add_no_report(parser)
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    from graphgym_ext import study

    search = {"rows": args.grid, "space": args.space, "trials": args.trials or study.TRIALS}
    more = {"config_budget": args.config_budget, "report": not args.no_report}
    return options.run_study(args, "tune", **search, **more)
