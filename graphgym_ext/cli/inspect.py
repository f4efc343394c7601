"""Show a dataset or a trained run in figures and charts."""

import argparse
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym
from graphgym_ext.errors import InputError

if TYPE_CHECKING:
    from graphgym_ext.analysis.charts import Findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", help="a run's folder, a dataset's name, or a config")
    add("--cfg", "--config", dest="config", type=Path, metavar="YAML", help="a config, as target")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="where charts go (default: <run>/inspect or <out_dir>/inspect/<dataset>)",
    )
    add(
        "--graph",
        type=int,
        metavar="N",
        help="the graph drawn for DCC layers (default: the first tested)",
    )
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    if args.config is not None:
        args.opts = [args.target, *args.opts] if args.target else []
    elif args.target is None:
        raise InputError("Name a run's folder, a dataset or a config.")
    target = args.config or Path(args.target)
    is_run = (target / "run.json").is_file()
    if not is_run and (inside := next(target.glob("**/run.json"), None)):
        raise InputError(f"{target} holds runs. Name one of them, such as {inside.parent}")
    load_graphgym(args.plugin)
    from graphgym_ext.report import save_charts
    from graphgym_ext.terminal import print_table

    parts, out = _run(target, args) if is_run else _dataset(target, args)
    figures = {label: value for part, _ in parts for label, value in part.items()}
    charts = {name: chart for _, part in parts for name, chart in part.items()}
    rows = [(k, f"{v:,}" if isinstance(v, int) else f"{v:.4f}") for k, v in figures.items()]
    print_table(["figure", "value"], rows, numbers=1)
    out = args.out or out
    drawn, failure = save_charts(charts, out)
    (out / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
    print(f"\nCharts in {out}: {', '.join(drawn)}. {failure}".strip(" "))
    return 0


def _run(folder: Path, args: argparse.Namespace) -> tuple[list["Findings"], Path]:
    from graphgym_ext.analysis import dataset, dcc, ledf, outputs
    from graphgym_ext.analysis.trained import load_trained

    trained = load_trained(folder, args.opts)
    layers = [ledf.describe(trained), dcc.describe(trained, args.graph)]
    return [
        dataset.describe(trained.config),
        outputs.describe(trained),
        *layers,
    ], folder / "inspect"


def _dataset(target: Path, args: argparse.Namespace) -> tuple[list["Findings"], Path]:
    from graphgym_ext.analysis import dataset
    from graphgym_ext.config.reading import read_yaml
    from graphgym_ext.config.template import Template

    if args.config or target.suffix.lower() in (".yaml", ".yml"):
        mapping = read_yaml(target)
    else:
        own = target.is_file() or any(target.glob("*[eE]dges*.*"))
        mapping = {"dataset": {"name": str(target), "format": "files" if own else "PyG"}}
    template = Template(mapping)
    config = template.resolve(template.clean(args.opts), needs_dataset=True)
    name = re.sub(r"[^\w-]", "_", Path(config["dataset"]["name"]).name)
    return [dataset.describe(config)], Path(config["out_dir"], "inspect", name)
