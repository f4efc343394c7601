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
        help="the rows of the paper table; other aliases are tuned (default: the non-numeric ones)",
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
        args.dir, args.out, dict(args.baseline), args.methods, args.optimistic, args.standard_error
    )
    print(f"Report: {page}")
    return 0
