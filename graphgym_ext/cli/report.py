"""Write report.html, figures and paper tables from a results folder, ours or stock GraphGym's."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dir",
        type=Path,
        nargs="+",
        help="a results folder, whose grid may still be running, or several as one study",
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        type=_assignment,
        metavar="ALIAS=VALUE",
        help="compare the alias's other values with this one (default: its first); repeatable",
    )
    parser.add_argument(
        "--methods",
        type=lambda text: [alias.strip() for alias in text.split(",")],
        metavar="ALIAS,...",
        help="the aliases that are compared; others are tuned (default: those that name methods)",
    )
    parser.add_argument(
        "--optimistic",
        action="store_true",
        help="add a table, labelled so, whose epochs and designs are chosen on the test data",
    )
    parser.add_argument(
        "--standard-error",
        action="store_true",
        help="print the standard error in paper tables, in place of the standard deviation",
    )
    parser.add_argument(
        "--margin",
        type=float,
        default=1.0,
        metavar="X",
        help="methods within X points, or X percent of an error, are equal (default 1)",
    )
    parser.add_argument(
        "--published",
        type=Path,
        metavar="CSV",
        help="dataset, method and score from papers, to show beside ours",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="the folder to write to (default: dir; for several, combined/ beside the first)",
    )


def _assignment(text: str) -> tuple[str, str]:
    alias, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not ALIAS=VALUE, such as head=node")
    return alias.strip(), value.strip()


def run(args: argparse.Namespace) -> int:
    from graphgym_ext.report import write_report

    page = write_report(
        args.dir,
        args.out,
        dict(args.baseline),
        args.methods,
        args.optimistic,
        args.standard_error,
        args.margin,
        args.published,
        show=True,
    )
    print(f"Report: {page}")
    return 0
