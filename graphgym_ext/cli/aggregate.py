"""Write the CSV summaries of a results folder, as GraphGym's agg_batch.py does."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", type=Path, required=True, help="a results folder")
    parser.add_argument(
        "--metric", default="auto", help="picks the best epoch of stock GraphGym's runs"
    )


def run(args: argparse.Namespace) -> int:
    from graphgym_ext.report import Study, summary
    from graphgym_ext.results import ResultStore

    ResultStore(args.dir).aggregate(args.metric)
    summary.print_summary(Study(args.dir, args.metric))
    return 0
