"""Which items each repeat trains, validates and tests on. No split depends on the model."""

import re
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data import groups
from graphgym_ext.data.corpus import PARTS, UNUSED, Corpus
from graphgym_ext.errors import InputError, suggest

MODES = (
    "standard",
    "random",
    "per-class",
    "time",
    "scaffold",
    "cv-stratifiedkfold-K",
    "cv-kfold-K",
)
BY_SHARES = ("random", "time", "scaffold")
FOLD_SEED = 123

# Split modes that follow a paper: for each dataset its three sizes, or None for its own split.
PROTOCOLS: dict[str, dict[str, tuple[int, int, int] | None]] = {}


@dataclass(frozen=True, eq=False)
class Split:
    """Indices of nodes, of graphs, or of the rows of ``attrs["edge_label"]``.

    Attributes:
        index: Which split of its scheme this is. Runs with equal indices saw the same split.
        scheme: fixed, multiple (the dataset's own), resampled or kfold.
        attrs: A link task's ``edge_label_index`` and ``edge_label``.
        graphs: In an inductive task, the graphs of each part. It sees no others.
    """

    train: Tensor
    val: Tensor
    test: Tensor
    index: int
    scheme: str
    attrs: dict[str, Tensor] = field(default_factory=dict)
    graphs: dict[str, Tensor] = field(default_factory=dict)

    def equals(self, other: "Split") -> bool:
        ours, theirs = ((s.train, s.val, s.test, *s.attrs.values()) for s in (self, other))
        return all(map(torch.equal, ours, theirs))


@dataclass(frozen=True)
class SplitRule:
    """The ``dataset`` keys that decide a split. An ``index`` of -1 follows the repeat.

    A dataset's own split is used under ``standard``, and under any mode unless ``redraw``.
    """

    mode: str = "standard"
    ratios: tuple[float, ...] = (0.8, 0.1, 0.1)
    index: int = -1
    shuffle: bool = True
    transductive: bool = True
    train_per_class: int = 20
    val_size: int = 500
    test_size: int = 1000
    redraw: bool = True

    def __post_init__(self) -> None:
        if self.folds is None and self.mode not in (*MODES[:-2], *PROTOCOLS):
            hint = suggest(self.mode, [*MODES, *PROTOCOLS])
            raise InputError(f"dataset.split_mode is {self.mode!r}. {hint}")
        if self.folds is not None and self.folds < 3:
            raise InputError("dataset.split_mode needs 3 or more folds: train, validate and test.")
        if self.folds is not None and self.index >= self.folds:
            raise InputError(f"dataset.split_index must be below {self.folds}, the fold count.")
        shares = self.ratios
        numbers = len(shares) in (2, 3) and all(isinstance(s, int | float) for s in shares)
        if not (numbers and min(shares[:2]) > 0 and shares[-1] >= 0 and sum(shares) < 1 + 1e-6):
            raise InputError(
                f"dataset.split is {list(shares)}. It must be the train, validation and optional "
                "test shares, each positive and together at most 1."
            )

    @property
    def folds(self) -> int | None:
        match = re.fullmatch(r"cv-(?:stratified)?kfold-(\d+)", self.mode)
        return int(match[1]) if match else None


def make_split(corpus: Corpus, rule: SplitRule, seed: int, repeat: int) -> Split:
    """Returns the split of a node or graph task for one repeat. ``seed`` is the base seed."""
    y = corpus.data.y
    if corpus.task == "graph" or rule.transductive:
        return split_items(corpus, y, rule, seed, repeat)
    if uses_own(corpus, rule) and corpus.parts is not None and (corpus.parts == 1).any():
        split = split_items(corpus, y, rule, seed, repeat)
        return replace(split, graphs=graphs_apart(corpus, [getattr(split, p) for p in PARTS]))
    known, whole = _strata(y) >= 0, corpus
    if uses_own(corpus, rule):  # Whatever it lacks is drawn as whole graphs.
        assert corpus.parts is not None
        own = [(corpus.parts == part).any(0).nonzero()[:, 0] for part in range(3)]
        parts = torch.full((1, corpus.num_graphs), UNUSED, dtype=torch.int8)
        for place, inside in enumerate(graphs_apart(corpus, own).values()):
            parts[0, inside] = place
        whole = replace(corpus, parts=parts)
    graphs = split_graphs(whole, rule, seed, repeat)
    nodes = [(torch.isin(corpus.batch, graphs.graphs[p]) & known).nonzero()[:, 0] for p in PARTS]
    split = _checked(nodes, graphs.index, graphs.scheme, len(graphs.test) > 0)
    return replace(split, graphs=graphs.graphs)


def split_graphs(corpus: Corpus, rule: SplitRule, seed: int, repeat: int) -> Split:
    """Keeps whole graphs apart, for an inductive node or link task."""
    if corpus.num_graphs == 1:
        raise InputError("dataset.transductive: False holds out whole graphs, and there is one.")
    split = split_items(corpus, torch.zeros(corpus.num_graphs, 1), rule, seed, repeat)
    return replace(split, graphs={part: getattr(split, part) for part in PARTS})


def graphs_apart(corpus: Corpus, nodes: list[Tensor]) -> dict[str, Tensor]:
    """Returns the graphs that each part's nodes lie in, which must all differ."""
    graphs = [corpus.batch[part].unique() for part in nodes]
    if (uses := torch.cat(graphs).bincount()).max() > 1:
        graph = int(uses.argmax())
        raise InputError(
            f"dataset.transductive: False holds out whole graphs, but the split of {corpus.name} "
            f"cuts through graph {corpus.graph_ids[graph] if corpus.graph_ids else graph}."
        )
    return dict(zip(PARTS, graphs, strict=True))


def uses_own(corpus: Corpus, rule: SplitRule) -> bool:
    paper = PROTOCOLS.get(rule.mode, {}).get(corpus.name, ()) is None
    given = corpus.parts is not None or corpus.edge_parts is not None
    return given and (rule.mode == "standard" or paper or not rule.redraw)


def split_items(corpus: Corpus, y: Tensor, rule: SplitRule, seed: int, repeat: int) -> Split:
    """Splits the items that have a label in ``y``."""
    index = repeat if rule.index < 0 else rule.index
    strata = _strata(y)
    if uses_own(corpus, rule):
        return _own(corpus, strata >= 0, rule, index, seed)
    items = (strata >= 0).nonzero()[:, 0]
    labels = strata[items].numpy()
    group = None if corpus.groups is None else corpus.groups[items].numpy()
    rng = np.random.RandomState((seed + index) % 2**32)
    scheme, tested, shares = "resampled", True, [*rule.ratios, 0][:3]
    if rule.folds is not None:
        scheme, chosen = "kfold", _folds(labels, rule, index, group, corpus.grouped_by)
    elif rule.mode in ("per-class", *PROTOCOLS):
        if y.is_floating_point():
            raise InputError(f"dataset.split_mode: {rule.mode} needs one class for each item.")
        paper = rule.mode in PROTOCOLS
        chosen = _sized(corpus.name, rule.mode, labels, rng) if paper else _few(labels, rule, rng)
        for later in (1, 2) if group is not None else ():
            seen = group[np.concatenate(chosen[:later])]  # type: ignore[index]
            chosen[later] = chosen[later][~np.isin(group[chosen[later]], seen)]  # type: ignore[index]
    else:
        tested, sizes = shares[2] > 0, _sizes(len(labels), rule.ratios)
        if not rule.shuffle or rule.mode in ("time", "scaffold"):
            scheme, index = "fixed", 0
        if rule.mode == "time":
            chosen = _in_time(corpus, items, sizes)
        elif group is not None and rule.mode == "scaffold":
            chosen = groups.largest_first(group, shares)
        elif group is not None:
            draws = rng if rule.shuffle else None
            chosen = groups.divide(group, labels, shares, draws, corpus.grouped_by)
        elif rule.shuffle:
            chosen = _stratified(labels, sizes, rng)
        else:
            chosen = _cut(np.arange(len(labels)), sizes)
    return _checked([items[np.sort(part)] for part in chosen], index, scheme, tested)


def _in_time(corpus: Corpus, items: Tensor, sizes: list[int]) -> list[np.ndarray]:
    """The earliest items train. Those of one moment stay together, so sizes are approximate."""
    if corpus.times is None or corpus.times[items].isnan().any():
        raise InputError("dataset.split_mode: time needs a dataset.time_column with no gaps.")
    times = corpus.times[items].numpy()
    order = np.argsort(times, kind="stable")
    moments = np.append(np.unique(times[order], return_index=True)[1], len(times))
    if len(moments) <= np.count_nonzero(sizes):
        raise InputError(f"There are only {len(moments) - 1} different times to split by.")
    cuts = [0]
    for place, end in enumerate(np.cumsum(sizes)):
        later = np.count_nonzero(sizes[place + 1 :])
        free = moments[moments > cuts[-1]][: -later or None]
        cuts.append(free[np.abs(free - end).argmin()] if sizes[place] else cuts[-1])
    return np.split(order, cuts[1:])[:3]


def _strata(y: Tensor) -> Tensor:
    """Returns each item's class: 0 for labels that are not classes, and -1 if it has none."""
    return -y.isnan().all(1).long() if y.is_floating_point() else y


def _checked(parts: list[Tensor], index: int, scheme: str, tested: bool) -> Split:
    for name, items in zip(PARTS[: 2 + tested], parts, strict=False):
        if len(items) == 0:
            raise InputError(
                f"The {name} part of split {index} has no labelled item. Label more items, or "
                "change dataset.split or dataset.split_mode."
            )
    return Split(parts[0], parts[1], parts[2], index, scheme)


def _own(corpus: Corpus, known: Tensor, rule: SplitRule, index: int, seed: int) -> Split:
    assert corpus.parts is not None
    count = len(corpus.parts)
    if rule.index >= count:
        raise InputError(f"dataset.split_index is {index}, but {corpus.name} has {count} split(s).")
    index %= count
    own = corpus.parts[index]
    train, val, test = (((own == part) & known).nonzero()[:, 0] for part in range(3))
    rng = np.random.RandomState(seed % 2**32)
    if not (own == 1).any() and (own == 2).any():
        # Epochs are chosen on validation data, so a dataset without any lends a tenth of train.
        val, train = _halves(train, -(-len(train) // 10), rng)
    elif not (own > 0).any():  # A training part alone: the rest validates and tests.
        rest, held = ((own != 0) & known).nonzero()[:, 0], [*rule.ratios, 0][1:3]
        val, test = _halves(rest, round(len(rest) * held[0] / sum(held)), rng)
    scheme = "fixed" if count == 1 else "multiple"
    return _checked([train, val, test], index, scheme, bool((own == 2).any()))


def _halves(items: Tensor, first: int, rng: np.random.RandomState) -> list[Tensor]:
    order = torch.from_numpy(rng.permutation(len(items)))
    return [items[part.sort().values] for part in (order[:first], order[first:])]


def _sizes(count: int, ratios: tuple[float, ...]) -> list[int]:
    held = [max(1, round(count * share)) if share else 0 for share in (*ratios, 0)[1:3]]
    return [max(0, round(count * sum(ratios)) - sum(held)), *held]


def _cut(order: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(order, np.cumsum(sizes))[: len(sizes)]


def _places(labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Returns each item's place in a shuffle of its own class."""
    order = np.lexsort((rng.rand(len(labels)), labels))
    places = np.empty(len(labels), dtype=np.int64)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places


def _stratified(
    labels: np.ndarray, sizes: list[int], rng: np.random.RandomState
) -> list[np.ndarray]:
    """Draws parts of exact sizes with the classes in proportion, however rare a class is."""
    left, parts = np.arange(len(labels)), []
    for size in sizes:
        classes = labels[left]
        exact = np.bincount(classes) * min(size, len(left)) / max(1, len(left))
        quota = exact.astype(np.int64)
        spare = min(size, len(left)) - quota.sum()
        quota[np.lexsort((rng.rand(len(exact)), quota - exact))[:spare]] += 1
        taken = _places(classes, rng) < quota[classes]
        parts.append(left[taken])
        left = left[~taken]
    return parts


def _few(labels: np.ndarray, rule: SplitRule, rng: np.random.RandomState) -> list[np.ndarray]:
    train = _places(labels, rng) < rule.train_per_class
    rest = rng.permutation(np.flatnonzero(~train))
    val, test = rule.val_size, rule.test_size or max(1, len(rest) - rule.val_size)
    if val + test > len(rest):
        raise InputError(
            f"Only {len(rest)} labelled items are left after {rule.train_per_class} of each class. "
            f"Lower dataset.val_size ({rule.val_size}) and dataset.test_size ({rule.test_size})."
        )
    return [np.flatnonzero(train), *_cut(rest, [val, test])]


def _sized(
    name: str, mode: str, labels: np.ndarray, rng: np.random.RandomState
) -> list[np.ndarray]:
    if not (sizes := PROTOCOLS[mode].get(name)):
        known = ", ".join(PROTOCOLS[mode])
        raise InputError(f"dataset.split_mode: {mode} has no sizes for {name}, only for {known}.")
    train, val, test = sizes
    if train + val + test > len(labels):
        raise InputError(
            f"dataset.split_mode: {mode} draws {train + val + test:,} items of {name}, but this "
            f"copy has {len(labels):,}."
        )
    if 2 * train > len(labels):
        return _stratified(labels, [train, val, test], rng)
    # Classes take turns, so that their shares are as even as their sizes allow.
    order = np.lexsort((rng.rand(len(labels)), _places(labels, rng)))
    return [order[:train], *_cut(rng.permutation(order[train:]), [val, test])]


def _folds(
    labels: np.ndarray, rule: SplitRule, index: int, group: np.ndarray | None, what: str
) -> list[np.ndarray]:
    count = rule.folds or 0
    state = FOLD_SEED + index // count if rule.shuffle else None
    if group is None:
        folds = _single_folds(labels, rule, count, state)
    else:
        rng = np.random.RandomState(state) if rule.shuffle else None
        strata = labels * ("stratified" in rule.mode)
        folds = groups.divide(group, strata, [1 / count] * count, rng, what)
    test, val, *train = (folds[(index + step) % count] for step in range(count))
    return [np.concatenate(train), val, test]


def _single_folds(
    labels: np.ndarray, rule: SplitRule, count: int, state: int | None
) -> list[np.ndarray]:
    from sklearn.model_selection import KFold, StratifiedKFold

    splitter = StratifiedKFold if "stratified" in rule.mode else KFold
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = splitter(count, shuffle=rule.shuffle, random_state=state).split(labels, labels)
            return [fold for _, fold in pairs]
    except ValueError as error:
        raise InputError(f"Too few labelled items for {rule.mode}: {error}") from error
