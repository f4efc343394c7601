"""What was understood of a design's data, in a few lines for the terminal and the report."""

from collections.abc import Iterator

import torch

from graphgym_ext.config import dataset as keys
from graphgym_ext.config.tree import Config
from graphgym_ext.data import groups
from graphgym_ext.data.cache import remember
from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.fitting import describe_gaps, name_of
from graphgym_ext.data.links import two_sides
from graphgym_ext.data.splits import Split, uses_own
from graphgym_ext.ops.edges import edge_codes
from graphgym_ext.runner.loader import load_corpus, load_data
from graphgym_ext.terminal import count

_SHOWN = 6
_ITEMS = {"node": "node", "graph": "graph", "link_pred": "pair"}
_known: dict[tuple, list[str]] = {}


def describe(config: Config) -> list[str]:
    """Describes the data as the design's first run gets it."""
    key = (*map(str, (config["dataset"], config["csbm"], config["seed"])), load_corpus(config))
    return remember(_known, 4, key, lambda: list(filter(None, _lines(config))))


def _lines(config: Config) -> Iterator[str]:
    loaded, (corpus, split) = load_corpus(config), load_data(config)
    graphs = f"{count(corpus.num_graphs, 'graph')}, " * (corpus.num_graphs > 1)
    yield f"{graphs}{count(corpus.num_nodes, 'node')}, {_edges(config, loaded, corpus)}."
    yield _labels(loaded, corpus, split)
    yield _split(config, loaded, split)
    if corpus.task == "graph" and len(split.test):
        same = groups.known_copies(loaded, keys.cache(config))
        if copied := int(torch.isin(same[split.test], same[split.train]).sum()):
            yield f"{copied:,} of its {len(split.test):,} test graphs have a copy in training."
    for key, item in (("x", "Node"), ("edge_attr", "Edge")):
        if key == "x" and corpus.degree_features:
            yield "Node features: none, so one-hot degrees."
        elif key in loaded.data:
            yield f"{item} features: {_features(config, loaded, corpus, key)}."
            if loaded.own and (gaps := describe_gaps(loaded, key)):
                yield f"{gaps} Columns with gaps in training get a column that marks them."
    yield from loaded.notes


def _some(names: list[str]) -> str:
    rest = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + f" and {rest:,} more" * (rest > 0)


def _edges(config: Config, loaded: Corpus, corpus: Corpus) -> str:
    edges, steps = loaded.data.edge_index, keys.steps(config)
    forward, backward = (edge_codes(ends, loaded.num_nodes) for ends in (edges, edges.flip(0)))
    if steps.undirected and loaded.own:
        way = "each used in both directions (see dataset.directed)"
    elif steps.undirected:
        way = "each used in both directions"
    else:  # Equal sums of scrambled codes spare sorting millions of edges.
        way = (
            "undirected" if groups.mix(forward).sum() == groups.mix(backward).sum() else "directed"
        )
    if "message_weight" in corpus.data:
        weights = "weighted, and the weights of repeats add up"
    elif "edge_weight" in corpus.data:
        weights = "with weights that are not used (see dataset.weight_column)"
    else:
        weights = "unweighted"
    return f"{count(edges.size(1), 'edge')} listed, {way}, {weights}"


def _labels(loaded: Corpus, corpus: Corpus, split: Split) -> str:
    names, y = corpus.class_names or [], corpus.data.y
    if y is None:
        drawn = "edge_label" not in loaded.data and two_sides(loaded) is not None
        return "Predicts links." + " The graph has two sides, which non-edges join too." * drawn
    column = _some(corpus.columns.get("y", []))
    column = f" in {column}" * bool(column)
    missing = int((y.isnan() if y.is_floating_point() else y < 0).sum())
    gaps = f" {missing:,} of {y.numel():,} labels are missing." * bool(missing)
    if corpus.kind == "regression":
        scaled = corpus.fit is not None and corpus.fit.targets is not None
        units = ", scaled on the training part; scores are in your units" * scaled
        return f"Predicts {count(len(names), 'number')}{column}{units}.{gaps}"
    if corpus.kind == "multilabel":
        return f"Predicts {len(names):,} labels of 0 or 1{column}.{gaps}"
    listed = f": {_some(names)}" * corpus.own
    share = (y[split.train] == 1).float().mean()
    positive = f" The positive class is {names[1]}, with {share:.1%} of the training part."
    return f"Predicts {len(names):,} classes{column}{listed}.{positive * (len(names) == 2)}{gaps}"


def _split(config: Config, loaded: Corpus, split: Split) -> str:
    rule = keys.split_rule(config)
    if uses_own(loaded, rule):
        parts = loaded.edge_parts if loaded.parts is None else loaded.parts
        assert parts is not None
        whose = "your own" if loaded.own else "the dataset's own"
        if rule.mode != "standard" and not rule.redraw:
            whose += " (to draw another, set dataset.redraw_split)"
        if not (parts == 1).any():
            lent = "validation taken from train" if (parts == 2).any() else "the rest held out"
            whose += f", with {lent}"
    else:
        usual = "drawn at random" if rule.shuffle else "cut in the stored order"
        modes = {"standard": usual, "random": usual, "time": "by time", "scaffold": "OGB's"}
        whose = modes.get(rule.mode, rule.mode)
        if loaded.groups is not None and rule.mode != "time":
            whose += f", keeping each of {int(loaded.groups.max()) + 1:,} {loaded.grouped_by} whole"
        if loaded.own and (loaded.parts is not None or loaded.edge_parts is not None):
            whose += ", in place of your own"
    sizes = ", ".join(f"{len(getattr(split, part)):,} {part}" for part in PARTS)
    apart = " Each part sees only its own graphs." * bool(split.graphs)
    first = "" if split.scheme == "fixed" else " in the first"
    return f"Split: {whose}; {sizes} {_ITEMS[loaded.task]}s{first}.{apart}"


def _features(config: Config, loaded: Corpus, corpus: Corpus, key: str) -> str:
    width, fit = loaded.data[key].size(1), corpus.fit and corpus.fit.columns.get(key)
    if not fit:
        looked_up = dict(keys.steps(config).categorical).get(key)
        return f"{count(width, 'column')}{', as categories for the encoder' * bool(looked_up)}"
    treated: dict[str, list[str]] = {}
    for place, (scaled, scale) in enumerate(
        zip(fit.scaled.tolist(), fit.scale.tolist(), strict=True)
    ):
        name, how = (
            name_of(loaded, key, place),
            "scaled on the training part" if scaled else "as given",
        )
        if place in fit.categories:
            name, how = f"{name} ({len(fit.categories[place]):,})", "one-hot"
        treated.setdefault("left out as row numbers" if scale == torch.inf else how, []).append(
            name
        )
    return "; ".join(f"{_some(names)} {how}" for how, names in treated.items())
