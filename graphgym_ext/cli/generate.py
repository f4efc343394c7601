"""Write one YAML for each design of a grid, as GraphGym's configs_gen.py does."""

import argparse
from pathlib import Path

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_grid(parser)
    parser.add_argument(
        "--out_dir",
        "--out-dir",
        type=Path,
        default=Path("configs"),
        metavar="DIR",
        help="where the folder of YAMLs goes (default configs)",
    )
    options.add_plugin(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    load_graphgym(args.plugin)
    from graphgym_ext.config.template import without_defaults
    from graphgym_ext.results.layout import to_yaml
    from graphgym_ext.runner import budget
    from graphgym_ext.study import expand
    from graphgym_ext.terminal import count

    study = expand(args.config, overrides=args.opts, **options.grid_arguments(args))
    changed = {"out_dir": str(study.folder), "name_tag": ""}
    configs = {d.name: budget.match(d.config, study.baseline) | changed for d in study.designs}
    folder = args.out_dir / study.name
    folder.mkdir(parents=True, exist_ok=True)
    for name, config in configs.items():
        (folder / f"{name}.yaml").write_bytes(to_yaml(without_defaults(config)))
    print(f"Wrote {count(len(configs), 'config')} to {folder}")
    if others := sum(path.stem not in configs for path in folder.glob("*.yaml")):
        print(f"It also holds {count(others, 'config')} from an earlier grid.")
    return 0
