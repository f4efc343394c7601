"""Counts the configs of other repositories that load, and the reasons for which the rest do not.

    python benchmarks/others.py GraphGPS GNNPlus LRGB GraphGym [--data datasets] [--plugin NAME]

Each argument is a clone. A config loads if it resolves. With ``--data``, each of those whose
dataset is there is also built and takes one training pass.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from graphgym_ext.cli.startup import load_graphgym

# The models and datasets that are meant to need no plugin.
MODELS = re.compile(r"gcn|gcne|gcnconv|gine|gineconv|gatedgcn|gatedgcnconv|\w+\+Transformer")
DATASETS = re.compile(r"ogbg-mol|peptides|ZINC|WebKB|Wikipedia|Actor")
ENCODERS = re.compile(r"((Atom|TypeDictNode|LinearNode|LapPE|RWSE)\+?)+")


def is_meant(config: dict) -> bool:
    dataset, network = config.get("dataset", {}), config.get("model", {}).get("type")
    layer = config.get("gt" if network == "GPSModel" else "gnn", {}).get("layer_type", "")
    return bool(
        network in ("GPSModel", "custom_gnn")
        and MODELS.fullmatch(layer)
        and DATASETS.search(f"{dataset.get('format')} {dataset.get('name')}")
        and ENCODERS.fullmatch(dataset.get("node_encoder_name", ""))
        and "pretrained" not in config
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, help="dataset.dir")
    parser.add_argument("--plugin", action="append", default=[])
    parser.add_argument("--verbose", action="store_true", help="name each file and its fate")
    args = parser.parse_args()
    load_graphgym(args.plugin)

    import yaml

    from graphgym_ext.config.reading import read_yaml
    from graphgym_ext.config.template import resolve
    from graphgym_ext.errors import InputError
    from graphgym_ext.runner.runs import check_design, count_params

    held = {
        re.sub(r"\W|_", "", path.name.lower()) for path in (args.data or Path("none")).glob("*")
    }
    print("| repository | load | of those meant to | took a pass | first refusals of the rest |")
    print("| --- " * 5 + "|")
    for clone in args.clones:
        counts, causes = Counter[str](), Counter[str]()
        for file in sorted(clone.glob("**/configs/**/*.yaml")):
            if "tests" in file.relative_to(clone).parts:
                continue
            meant, fate = is_meant(yaml.safe_load(file.read_text())), "loads"
            counts.update(["files", *["meant"] * meant])
            try:
                config = resolve(read_yaml(file), {"dataset.dir": str(args.data or "datasets")})
                counts.update(["loaded", *["meant and loaded"] * meant])
                if _name(config) in held:
                    check_design(config, try_out=True)
                    counts["passed"] += 1
                    fate = f"{count_params(config):,} parameters"
            except InputError as error:
                fate = str(error).removeprefix(f"{file}: ")
                causes[fate.split()[0].rstrip(":")] += 1
            if args.verbose:
                print(file, "(meant to load)" * meant, fate[:150])
        cells = [clone.name, f"{counts['loaded']} of {counts['files']}"]
        cells += [f"{counts['meant and loaded']} of {counts['meant']}", str(counts["passed"])]
        cells.append(", ".join(f"`{cause}` {count}" for cause, count in causes.most_common(3)))
        print("|", " | ".join(cells), "|", flush=True)


def _name(config: dict) -> str | None:
    from graphgym_ext.config import dataset
    from graphgym_ext.data.catalogue import ENTRIES

    if not (dataset.knows(config) and dataset.entry(config) in ENTRIES):
        return None
    return re.sub(r"\W|_", "", dataset.entry(config).name.removeprefix("TU_").lower())


if __name__ == "__main__":
    main()
