"""Datasets by name."""

import inspect
import re
import urllib.error
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import aiohttp
import torch
from torch_geometric import datasets

from graphgym_ext.data import builtin, sizes
from graphgym_ext.data.cache import Cache, digest, seeded
from graphgym_ext.data.convert import from_pyg, join, parts_from_sizes
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.ogb import load_ogb
from graphgym_ext.data.published import PublishedGraph
from graphgym_ext.errors import InputError, suggest


@dataclass(frozen=True)
class Entry:
    """A dataset: its usual name, its task, the class that reads it and that class's arguments."""

    name: str
    task: str | None
    source: str
    arguments: dict[str, Any] = field(default_factory=dict)
    metric: str = ""
    regression: bool = False
    inductive: bool = False


def _family(source: str, task: str, names: str, spell: Callable = str, **more: Any) -> list:
    return [Entry(name, task, source, {"name": spell(name)}, **more) for name in names.split()]


def _tu(name: str) -> Entry:
    attributes = {} if name.upper() in _LABELS_ONLY else dict.fromkeys(TU_ATTRIBUTES, True)
    return Entry(f"TU_{name}", "graph", "TUDataset", {"name": name} | attributes)


_TU = """AIDS BZR COLLAB COX2 DD DHFR ENZYMES IMDB-BINARY IMDB-MULTI MUTAG Mutagenicity NCI1 NCI109
    PROTEINS PROTEINS_full PTC_MR REDDIT-BINARY REDDIT-MULTI-5K"""
# Published scores on these leave their attributes out.
_LABELS_ONLY = ("MUTAG", "PROTEINS", "NCI1", "DD", "IMDB-BINARY", "IMDB-MULTI", "COLLAB")
TU_ATTRIBUTES = ("use_node_attr", "use_edge_attr")
_PROPERTIES = ("esol", "freesolv", "lipo")
_MOLECULES = "bace bbbp clintox esol freesolv hiv lipo muv pcba sider tox21 toxcast"
_HETEROPHILOUS = "HeterophilousGraphDataset"

ENTRIES: list[Entry] = [
    Entry("Digits", "node", "built-in"),
    Entry("DigitGraphs", "graph", "built-in"),
    Entry("CSBM", "node", "built-in"),
    Entry("SmallWorld", None, "built-in"),
    Entry("ScaleFree", None, "built-in"),
    Entry("Karate", "node", "KarateClub"),
    *_family("Planetoid", "node", "Cora CiteSeer PubMed"),
    *_family("WebKB", "node", "Texas Wisconsin Cornell"),
    *_family("WikipediaNetwork", "node", "Chameleon Squirrel"),
    *_family("PublishedGraph", "node", "Chameleon_filtered Squirrel_filtered", str.lower),
    *_family("PublishedGraph", "node", "ACM MNIST Arxiv2023"),
    Entry("Actor", "node", "Actor"),
    *_family(_HETEROPHILOUS, "node", "Roman-empire Amazon-ratings"),
    *_family(_HETEROPHILOUS, "node", "Minesweeper Tolokers Questions", metric="auc"),
    *_family("Coauthor", "node", "CS Physics"),
    *_family("Amazon", "node", "Computers Photo"),
    *_family("AttributedGraphDataset", "node", "BlogCatalog"),
    Entry("PPI", "node", "PPI", metric="micro-f1", inductive=True),
    *_family("LRGBDataset", "node", "PascalVOC-SP COCO-SP", metric="f1", inductive=True),
    *_family(
        "GNNBenchmarkDataset", "node", "PATTERN CLUSTER", metric="accuracy-SBM", inductive=True
    ),
    *map(_tu, _TU.split()),
    *_family("LRGBDataset", "graph", "Peptides-func", metric="ap"),
    *_family("LRGBDataset", "graph", "Peptides-struct", metric="mae", regression=True),
    Entry("ZINC", "graph", "ZINC", {"subset": True}, "mae", regression=True),
    Entry("ogbn-arxiv", "node", "OGB"),
    *(
        Entry(f"ogbg-mol{name}", "graph", "OGB", regression=name in _PROPERTIES)
        for name in _MOLECULES.split()
    ),
]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


_BY_NAME = {_plain(entry.name): entry for entry in ENTRIES}
_BY_NAME |= {_plain(name): _tu(name) for name in _TU.split()}
_BY_NAME |= {f"coauthor{name}": _BY_NAME[name] for name in ("cs", "physics")}
_BY_NAME |= {f"amazon{name}": _BY_NAME[name] for name in ("computers", "photo")}
_BY_NAME |= {"arxiv": _BY_NAME["ogbnarxiv"], "tuimdb": _BY_NAME["imdbmulti"]}
_BY_NAME |= {"peptidesfunctional": _BY_NAME["peptidesfunc"]}
_BY_NAME |= {"peptidesstructural": _BY_NAME["peptidesstruct"]}
_CLASSES = {name.lower(): name for name in datasets.__all__}
_OGB_TASKS = {"ogbn": "node", "ogbg": "graph", "ogbl": "link_pred"}


def knows_format(format: str) -> bool:
    return format.lower() in ("pyg", "ogb", "nx") or format.lower().startswith("pyg-")


def find(format: str, name: str, task: str = "node") -> Entry:
    """Looks a dataset up, in any letter case. Nothing is read or downloaded."""
    entry = _BY_NAME.get(_plain(name))
    if format.lower().startswith("pyg-"):
        source = _CLASSES.get(format[4:].lower())
        if source is None:
            raise InputError(f"PyG has no {format[4:]}. {suggest(format[4:], datasets.__all__)}")
        if entry and entry.source == source:
            return entry
        if source == "ZINC":
            return replace(_BY_NAME["zinc"], arguments={"subset": name != "full"})
        named = "name" in inspect.signature(getattr(datasets, source)).parameters
        if source == "TUDataset":
            return _tu(name)
        return Entry(name, None, source, {"name": name}) if named else Entry(source, None, source)
    if _plain(name) == "mnist" and task == "graph":
        return Entry("MNISTSuperpixels", "graph", "MNISTSuperpixels")
    if entry:
        return entry
    if name[:3].upper() == "TU_":
        return _tu(name[3:])
    if name[:4].lower() in _OGB_TASKS:
        return Entry(name.lower().replace("_", "-"), _OGB_TASKS[name[:4].lower()], "OGB")
    if name.lower() in _CLASSES:
        return Entry(_CLASSES[name.lower()], None, _CLASSES[name.lower()])
    raise InputError(f"Unknown dataset.name {name!r}. {suggest(name, [e.name for e in ENTRIES])}")


def load(
    entry: Entry, root: str, cache: Cache, csbm: builtin.CSBM, first_release: bool = False
) -> Corpus:
    """Reads a dataset from ``root``, where its class downloads it if need be."""
    if entry.name == "CSBM":
        corpus = from_pyg(csbm.sample())
    elif entry.source == "built-in":
        build = builtin.BUILDERS[entry.name]
        corpus = Corpus.from_dict(
            cache.get("built-in", (entry.name,), lambda: from_pyg(build()).to_dict())
        )
    else:
        # PyG and OGB write their files in place, so one process at a time may prepare them, and
        # what an interrupted one left is processed again.
        with cache.lock(digest(entry.name)):
            unfinished = cache.folder / f"{digest(entry.name)}.unfinished"
            redo = unfinished.exists()
            unfinished.touch()
            try:
                ogb = entry.source == "OGB"
                corpus = (
                    load_ogb(root, entry.name, redo)
                    if ogb
                    else _pyg(entry, root, redo, first_release)
                )
                unfinished.unlink()
            except (urllib.error.URLError, aiohttp.ClientError, FileNotFoundError) as error:
                raise InputError(
                    f"{entry.name} is not in {root} and could not be downloaded ({error}). "
                    "Check dataset.name, dataset.dir and the network."
                ) from error
    corpus = replace(corpus, name=entry.name, metric=entry.metric or corpus.metric)
    return corpus if first_release else _with_size_checked(corpus, entry, root)


def _with_size_checked(corpus: Corpus, entry: Entry, root: str) -> Corpus:
    """Files on somebody's branch may be replaced at any time, and so are held to their size."""
    for unit, published, found in (
        ("nodes", sizes.NODES.get(entry.name), corpus.num_nodes),
        ("graphs", sizes.GRAPHS.get(entry.name), corpus.num_graphs),
    ):
        if published not in (None, found):
            text = (
                f"The published {entry.name} has {published:,} {unit}, but this copy has {found:,}."
            )
            if entry.source == "PublishedGraph":
                raise InputError(
                    f"{text} Delete its folder in {root}, or read it as your own file."
                )
            return replace(
                corpus, notes=(f"{text} Its scores do not compare with published ones.",)
            )
    return corpus


def _pyg(entry: Entry, root: str, redo: bool, first_release: bool) -> Corpus:
    source = PublishedGraph if entry.source == "PublishedGraph" else getattr(datasets, entry.source)
    signature, arguments = inspect.signature(source), dict(entry.arguments)
    if "name" in arguments and any(Path(root, entry.name, str(arguments["name"])).glob("raw/*")):
        root = str(Path(root, entry.name))  # Stock GraphGym has downloaded it, one folder deeper.
    if "root" in signature.parameters:
        # Classes that hold several datasets make a folder for each.
        arguments["root"] = root if "name" in arguments else str(Path(root, entry.source))
    if source is PublishedGraph:
        arguments["first_release"] = first_release
    if redo and "force_reload" in signature.parameters:
        arguments["force_reload"] = True
    if source is datasets.TUDataset:
        held = (path.name for path in Path(root).glob("*"))
        wanted = arguments["name"]
        arguments["name"] = next((n for n in held if n.lower() == wanted.lower()), wanted)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{entry.source}: {error}. See dataset.arguments.") from error

    defaults = {key: p.default for key, p in signature.parameters.items() if key not in arguments}
    pieces: list[dict[str, Any]] = [{}]
    if defaults.get("split") == "train":
        pieces = [{"split": part} for part in ("train", "val", "test")]
    elif defaults.get("train") is True:
        pieces = [{"train": True}, {"train": False}]
    try:
        with seeded(0):
            corpora = [from_pyg(source(**arguments, **piece), first_release) for piece in pieces]
    except AssertionError as error:
        raise InputError(f"{entry.source} does not accept {entry.arguments}.") from error
    if len(corpora) == 1:
        return corpora[0]
    joined = join(corpora)
    by_node = torch.equal(joined.slices.get("y", joined.slices["edge_index"]), joined.slices["x"])
    counts = [corpus.num_nodes if by_node else corpus.num_graphs for corpus in corpora]
    return replace(
        joined, parts=parts_from_sizes(counts if len(counts) == 3 else [counts[0], 0, counts[1]])
    )
