"""The keys that choose and prepare data, and their reading into plain settings."""

from dataclasses import fields, replace
from pathlib import Path

import yaml
from torch_geometric.graphgym import register
from yacs.config import CfgNode

from graphgym_ext.config.tree import Config
from graphgym_ext.data import catalogue, files
from graphgym_ext.data.builtin import CSBM
from graphgym_ext.data.cache import Cache
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.links import LinkRule
from graphgym_ext.data.preprocess import Steps
from graphgym_ext.data.splits import SplitRule
from graphgym_ext.data.structure import FORMS, Augmenting
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.plugin.keys import Key, declare, rule
from graphgym_ext.plugin.registry import TRANSFORMS

LOADER = "graphgym_ext"
# The data that a study in Python was given, by name.
IN_MEMORY: dict[str, Corpus] = {}

_TASK_TYPES = (
    "classification",
    "classification_multilabel",
    "regression",
    "classification_binary",
    "classification_multi",
)
_LOOKUP_ENCODERS = ("Atom", "Bond", "Integer", "TypeDictNode", "TypeDictEdge")
_LINEAR_ENCODERS = ("LinearNode", "LinearEdge", "RWSE", "LapPE")

_COLUMNS = {
    "id": "names each node. Empty: id, or another usual name.",
    "graph": "names each row's graph. Empty: graph.",
    "source": "names an edge's source. Empty: source, src, from and the like.",
    "target": "names an edge's target.",
    "weight": "weighs each edge. Empty: weight, or an array edge_weight. none: no weights.",
    "smiles": "holds SMILES. Empty: smiles, or another usual name.",
    "time": "gives each item's time, for a split by time.",
    "group": "gives the groups that a split keeps whole, or scaffold. none: not even copies.",
}

declare(
    Key("dataset.name", "Cora", "A catalogue name or, under format files, a folder or file."),
    Key("dataset.format", "PyG", "PyG, OGB, PyG-<Class>, files, or a registered loader's format."),
    Key("dataset.dir", "./datasets", "The root given to the PyG or OGB class."),
    Key("dataset.cache_dir", "", "Where preprocessing is kept. Empty: <dataset.dir>/cache."),
    Key("dataset.arguments", [], "Further arguments of a PyG dataset class, each as name=value."),
    Key("dataset.directed", False, "The edges of your files go from source to target only."),
    *(
        Key(f"dataset.{role}_column", "", f"The column that {what}")
        for role, what in _COLUMNS.items()
    ),
    Key("dataset.label_columns", [], "The columns to predict. Empty: label, or each label_<name>."),
    Key("dataset.feature_columns", [], "Columns that are features, though they look like ids."),
    Key("dataset.skip_invalid_smiles", False, "Leave out the rows whose SMILES cannot be read."),
    Key(
        "dataset.positive_class",
        "",
        "The class that two-class metrics look for. Empty: the rarer text, or the larger number.",
    ),
    *(
        Key(
            f"dataset.scale_{what}",
            "auto",
            f"Scale {text} on each split's training part. auto: those of your own data.",
            choices=("auto", "true", "false"),
        )
        for what, text in (("features", "feature columns"), ("targets", "regression targets"))
    ),
    Key(
        "dataset.redraw_split",
        False,
        "Discard the split in your data. A dataset.split_mode of your own sets this.",
    ),
    Key(
        "dataset.conventions",
        2,
        "1 reads, splits and scores data as release 0.1 did, faults included.",
        choices=(1, 2),
    ),
    Key(
        "model.class_weights",
        "none",
        "balanced weighs each class in the loss by its inverse share of the training part.",
        choices=("none", "balanced"),
    ),
    Key("dataset.ignore_columns", [], "Columns of your tables that are not read."),
    Key("dataset.category_columns", [], "Columns of your tables that are one-hot encoded."),
    Key(
        "dataset.missing_label", "auto", "A text that means unlabelled. empty: only empty cells do."
    ),
    Key("dataset.encodings", list(Reading.encodings), "The encodings that your tables may have."),
    Key("dataset.task_type", "classification", "What the labels are.", choices=_TASK_TYPES),
    Key(
        "dataset.split_mode",
        "standard",
        "standard, random, per-class, time, scaffold, ledf, cv-stratifiedkfold-K or cv-kfold-K.",
        override=True,
    ),
    Key("dataset.split", [0.8, 0.1, 0.1], "Train, validation and test shares of a random split."),
    Key("dataset.split_index", -1, "The split of every repeat. -1: repeat r uses split r.", low=-1),
    Key("dataset.shuffle_split", True, "False cuts random splits and folds in the stored order."),
    Key("dataset.transductive", True, "False keeps whole graphs apart in node and link tasks."),
    Key("dataset.train_per_class", 20, "Training items a class, under per-class.", low=1),
    Key("dataset.val_size", 500, "Validation items, under per-class.", low=1),
    Key("dataset.test_size", 1000, "Test items, under per-class. 0: all the rest.", low=0),
    Key("dataset.to_undirected", False, "Give every edge its reverse, and merge repeats."),
    Key("dataset.normalize_features", False, "Scale each node's features to an L1 norm of 1."),
    Key("dataset.remove_feature", False, "Replace the node features by a constant."),
    Key(
        "dataset.edge_train_mode",
        "all",
        "Whether the edges predicted in training also carry messages.",
        choices=("all", "disjoint"),
    ),
    Key("dataset.edge_message_ratio", 0.8, "Share of messages under disjoint.", low=0, high=1),
    Key("dataset.edge_negative_sampling_ratio", 1.0, "Non-edges an edge.", low=0.01, high=100),
    Key("dataset.augment_feature", [], "Measures of structure to add to the node features."),
    Key("dataset.augment_feature_dims", [], "The width of each.", low=0, high=4096),
    Key("dataset.augment_feature_repr", "original", "How each is encoded.", choices=FORMS),
    Key("dataset.augment_label", "", "A measure of structure to predict in place of the labels."),
    Key("dataset.augment_label_dims", 0, "Its classes, of equal size.", low=0, high=4096),
    Key("csbm.nodes", CSBM.nodes, "Nodes of the CSBM graph.", low=4),
    Key("csbm.classes", CSBM.classes, "Classes, of equal size.", low=2),
    Key("csbm.features", CSBM.features, "Features a node.", low=2),
    Key("csbm.degree", CSBM.degree, "Mean degree.", low=0),
    Key("csbm.homophily", CSBM.homophily, "Share of edges within a class.", low=0, high=1),
    Key("csbm.signal", CSBM.signal, "Size of a class's pattern, in noise deviations.", low=0),
    Key("csbm.seed", CSBM.seed, "Seed of the graph.", low=0, high=2**32 - 1),
)


def other_loaders() -> list:
    """Returns the loaders of the user and of other plugins, in GraphGym's order."""
    return [loader for name, loader in register.loader_dict.items() if name != LOADER]


def is_files(config: Config) -> bool:
    return config["dataset"]["format"].lower() == "files"


def is_in_memory(config: Config) -> bool:
    return config["dataset"]["format"] == "memory"


def is_first_release(config: Config) -> bool:
    return config["dataset"]["conventions"] == 1


def is_own(config: Config) -> bool:
    """Tells whether the data gets the defaults for users' data."""
    return (is_files(config) or is_in_memory(config)) and not is_first_release(config)


def scales(config: Config, what: str) -> bool:
    """Tells whether ``features`` or ``targets`` are scaled."""
    value = str(config["dataset"][f"scale_{what}"]).lower()
    return is_own(config) if value == "auto" else value == "true"


def conventions_matter(config: Config) -> bool:
    """Tells whether ``dataset.conventions`` 2 may change scores without changing the data."""
    dataset = config["dataset"]
    inductive = dataset["task"] != "graph" and not dataset["transductive"]
    links = dataset["task"] in ("link_pred", "edge")
    new_metric = knows(config) and not is_files(config) and entry(config).inductive
    recoded = "moleculenet" in dataset["format"].lower()
    changed = is_own(config) or dataset["directed"] or inductive or links or new_metric or recoded
    return changed and not is_first_release(config)


def path(config: Config) -> Path:
    return files.locate(config["dataset"]["name"], config["dataset"]["dir"])


def knows(config: Config) -> bool:
    """Tells whether the config names a dataset that needs nobody else's loader."""
    try:
        return is_files(config) or bool(entry(config))
    except InputError:
        return False


def reading(config: Config) -> Reading:
    dataset = config["dataset"]
    return Reading(
        task=dataset["task"],
        regression=dataset["task_type"] == "regression",
        named=tuple((role, name) for role in _COLUMNS if (name := dataset[f"{role}_column"])),
        **{
            f"{kind}_columns": tuple(map(str, dataset[f"{kind}_columns"]))  # type: ignore[arg-type]
            for kind in ("label", "feature", "ignore", "category")
        },
        skip_invalid_smiles=dataset["skip_invalid_smiles"],
        first_release=is_first_release(config),
        missing_label="" if dataset["missing_label"] == "empty" else dataset["missing_label"],
        encodings=tuple(dataset["encodings"]),
    )


def entry(config: Config) -> catalogue.Entry:
    dataset = config["dataset"]
    if not catalogue.knows_format(dataset["format"]):
        choices = ["PyG", "OGB", "files", "PyG-<Class>"]
        raise InputError(
            f"dataset.format is {dataset['format']!r}. {suggest(dataset['format'], choices)}"
        )
    found = catalogue.find(dataset["format"], dataset["name"], dataset["task"])
    arguments = dict(found.arguments)
    if is_first_release(config):
        arguments = {k: v for k, v in arguments.items() if k not in catalogue.TU_ATTRIBUTES}
    for argument in dataset["arguments"]:
        name, equals, value = str(argument).partition("=")
        if not equals or found.source in ("built-in", "OGB"):
            raise InputError(f"dataset.arguments takes a PyG class's name=value, not {argument!r}.")
        try:
            arguments[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(f"dataset.arguments: {value!r} is not a YAML value.") from error
    return replace(found, arguments=arguments)


def cache(config: Config) -> Cache:
    return Cache(
        Path(config["dataset"]["cache_dir"] or Path(config["dataset"]["dir"], "cache")).expanduser()
    )


def csbm(config: Config) -> CSBM:
    return CSBM(**{field.name: config["csbm"][field.name] for field in fields(CSBM)})


def augmenting(config: Config) -> Augmenting | None:
    keys = ("feature", "feature_dims", "feature_repr", "label", "label_dims")
    features, widths, form, label, classes = (config["dataset"][f"augment_{key}"] for key in keys)
    if not (features or label):
        return None
    if not all(isinstance(width, int) for width in widths):
        raise InputError(f"dataset.augment_feature_dims takes whole numbers, not {widths}.")
    return Augmenting(tuple(map(str, features)), tuple(widths), form, label, classes)


def split_rule(config: Config) -> SplitRule:
    dataset = config["dataset"]
    return SplitRule(
        mode=dataset["split_mode"],
        ratios=tuple(dataset["split"]),
        index=dataset["split_index"],
        shuffle=dataset["shuffle_split"],
        transductive=dataset["transductive"],
        train_per_class=dataset["train_per_class"],
        val_size=dataset["val_size"],
        test_size=dataset["test_size"],
        redraw=dataset["redraw_split"] or not is_own(config),
    )


def link_rule(config: Config) -> LinkRule:
    return LinkRule(
        negatives=config["dataset"]["edge_negative_sampling_ratio"],
        disjoint=config["dataset"]["edge_train_mode"] == "disjoint",
        message_ratio=config["dataset"]["edge_message_ratio"],
        hide=config["dataset"]["task"] == "link_pred",
        sides=not is_first_release(config),
    )


def steps(config: Config) -> Steps:
    categorical = []
    for key, side in (("x", "node"), ("edge_attr", "edge")):
        name = config["dataset"][f"{side}_encoder_name"].split("+")[0]
        if not config["dataset"][f"{side}_encoder"] or name in _LINEAR_ENCODERS:
            categorical.append((key, False))
        elif name in _LOOKUP_ENCODERS:
            categorical.append((key, True))
    weights, dataset = config["dataset"]["weight_column"], config["dataset"]
    atoms = dataset["node_encoder"] and dataset["node_encoder_name"].startswith("Atom")
    return Steps(
        weighted=weights != "none" and (is_own(config) or bool(weights)),
        recode=atoms and not is_first_release(config),
        scaled=tuple(what for what in ("features", "targets") if scales(config, what)),
        count_classes=config["model"]["class_weights"] != "none",
        undirected=config["dataset"]["to_undirected"]
        or (is_files(config) and not config["dataset"]["directed"]),
        transforms=tuple(filter(None, (step(config) for step in TRANSFORMS))),
        remove_features=config["dataset"]["remove_feature"],
        normalize=config["dataset"]["normalize_features"],
        categorical=tuple(categorical),
    )


def _is_molecules(config: Config) -> bool:
    try:
        return files.is_molecules(path(config), reading(config))
    except (InputError, OSError):  # Loading will say what is wrong, if the files are needed.
        return False


@rule
def check_data(cfg: CfgNode) -> None:
    """Refuses what can be refused without reading data, and lets the task follow the dataset."""
    dataset = cfg.dataset
    split_rule(cfg)
    if dataset.name in IN_MEMORY:
        dataset.format = "memory"
    if dataset.split_mode == "standard" or not is_own(cfg):
        dataset.redraw_split = False  # It changes nothing, and so must not change a run's id.
    if dataset.name in IN_MEMORY:
        found = catalogue.Entry(dataset.name, IN_MEMORY[dataset.name].task, "memory")
    elif is_files(cfg) and dataset.task == "node" and _is_molecules(cfg):
        found = catalogue.Entry(dataset.name, "graph", "files")
    elif is_files(cfg) or is_in_memory(cfg) or (other_loaders() and not knows(cfg)):
        return
    elif (found := entry(cfg)).name == "CSBM":
        csbm(cfg)
    if found.regression and dataset.task_type == "classification":
        dataset.task_type = "regression"
    if found.inductive and dataset.split_mode == "standard" and not is_first_release(cfg):
        dataset.transductive = False
    if dataset.task == "node" and found.task in ("graph", "link_pred"):
        # `node` is GraphGym's default, so one grid can sweep node and graph datasets.
        dataset.task = found.task
        if cfg.gnn.head == "node":
            cfg.gnn.head = found.task
    if dataset.task == "graph" and found.task == "node":
        raise InputError(f"dataset.task is graph, but {found.name} has a label for each node.")


@rule
def _check_augmenting(cfg: CfgNode) -> None:
    dataset = cfg.dataset
    if not dataset.augment_feature:  # What changes nothing must not change a run's id.
        dataset.augment_feature_dims, dataset.augment_feature_repr = [], "original"
    if not dataset.augment_label:
        dataset.augment_label_dims = 0
    if wanted := augmenting(cfg):
        if is_files(cfg) or is_in_memory(cfg):
            raise InputError(
                "dataset.augment_* are for catalogue datasets. Add a column to your own."
            )
        wanted.check(dataset.task, dataset.task_type == "regression")
