"""Write the predictions of a run, or of a design's ensemble, for old or new data."""

import argparse
from pathlib import Path

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        type=Path,
        metavar="DIR",
        help="a run's folder, or a design's, such as results/mine",
    )
    add("--out", type=Path, required=True, metavar="FILE", help="a .csv, .tsv or .parquet to write")
    new = parser.add_mutually_exclusive_group()
    new.add_argument("--data", metavar="PATH", help="new graphs, as dataset.format: files has them")
    new.add_argument("--pairs", type=Path, metavar="FILE", help="links to score: source, target")
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    from graphgym_ext.analysis.predict import predict, write_table

    answer = predict(args.folder, args.opts, args.data, args.pairs)
    write_table(answer.table, args.out, answer.inputs)
    for line in (*answer.notes, *(f"{name}: {v:.4f}" for name, v in answer.scores.items())):
        print(line)
    print(f"Wrote {len(answer.table):,} predictions to {args.out}")
    return 0
