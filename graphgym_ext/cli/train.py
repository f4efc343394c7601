"""Train one design, with one or more seeds."""

import argparse

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, "--cfg", "--config", about="the config")
    options.add_execution(parser)
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    return options.run_study(args, report=False)
