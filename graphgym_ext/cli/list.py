"""List components, datasets, config keys or packaged configs, and copy those configs."""

import argparse
import shutil
from pathlib import Path

from graphgym_ext.cli import options
from graphgym_ext.cli.startup import load_graphgym
from graphgym_ext.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        choices=["components", "datasets", "keys", "configs"],
        default="components",
        help="what to list (default components)",
    )
    parser.add_argument("text", nargs="?", default="", help="keep the rows that contain this")
    parser.add_argument("--copy", type=Path, metavar="DIR", help="copy all configs into DIR")
    options.add_plugin(parser)


def run(args: argparse.Namespace) -> int:
    from graphgym_ext.terminal import print_table

    if args.copy:
        if args.what != "configs" or args.text:
            raise InputError("--copy takes every config, as in: list configs --copy configs")
        return _copy(args.copy)
    header, rows = _table(args.what, args.plugin)
    print_table(header, [row for row in rows if args.text.lower() in " ".join(row).lower()])
    return 0


def _table(what: str, plugins: list[str]) -> tuple[list[str], list[tuple[str, ...]]]:
    if what == "configs":
        return ["file", "about"], [(name, _about(path)) for name, path in _configs().items()]
    load_graphgym(plugins)
    from graphgym_ext.config import reference
    from graphgym_ext.data.catalogue import ENTRIES

    if what == "datasets":
        return ["dataset.name", "task", "source"], [
            (e.name, str(e.task), e.source) for e in ENTRIES
        ]
    if what == "keys":
        return ["key", "default", "meaning"], reference.keys()
    return ["key", "values"], reference.components()


def _configs() -> dict[str, Path]:
    # A wheel has the folder inside the package; a checkout has it alongside.
    root = next(p / "configs" for p in (_PACKAGE, _PACKAGE.parent) if (p / "configs").is_dir())
    files = sorted(path for path in root.rglob("*") if path.suffix in (".yaml", ".txt"))
    return {path.relative_to(root).as_posix(): path for path in files}


def _about(path: Path) -> str:
    first = path.read_text(encoding="utf-8").partition("\n")[0]
    return first.lstrip("# ") if first.startswith("#") else ""


def _copy(folder: Path) -> int:
    configs = _configs()
    for name, path in configs.items():
        if (folder / name).exists() and (folder / name).read_bytes() != path.read_bytes():
            raise InputError(f"{folder / name} exists and differs. Nothing was copied.")
    for name, path in configs.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
    print(f"Copied {len(configs)} files to {folder}")
    return 0
