"""Which items each repeat trains, validates and tests on. No split depends on the model."""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.errors import InputError, suggest

MODES = ("standard", "random", "per-class", "cv-stratifiedkfold-K", "cv-kfold-K")
FOLD_SEED = 123

# Split modes that follow a paper: for each dataset its three sizes, or None for its own split.
PROTOCOLS: dict[str, dict[str, tuple[int, int, int] | None]] = {}


@dataclass(frozen=True, eq=False)
class Split:
    """Indices of nodes, of graphs, or of the rows of ``attrs["edge_label"]``.

    Attributes:
        index: Which split of its scheme this is. Runs with equal indices saw the same split.
        scheme: fixed, multiple (the dataset's own), resampled or kfold.
        attrs: Tensors that replace or join those of ``corpus.data`` under this split.
    """

    train: Tensor
    val: Tensor
    test: Tensor
    index: int
    scheme: str
    attrs: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class SplitRule:
    """The ``dataset`` keys that decide a split. An ``index`` of -1 follows the repeat."""

    mode: str = "standard"
    ratios: tuple[float, ...] = (0.8, 0.1, 0.1)
    index: int = -1
    shuffle: bool = True
    transductive: bool = True
    train_per_class: int = 20
    val_size: int = 500
    test_size: int = 1000

    def __post_init__(self) -> None:
        if self.folds is None and self.mode not in (*MODES[:3], *PROTOCOLS):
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
    if corpus.task == "graph" or rule.transductive or uses_own(corpus, rule):
        return split_items(corpus, y, rule, seed, repeat)
    graphs = split_graphs(corpus, rule, seed, repeat)
    known = _strata(y) >= 0
    nodes = [
        (torch.isin(corpus.batch, getattr(graphs, part)) & known).nonzero()[:, 0] for part in PARTS
    ]
    return _checked(nodes, graphs.index, graphs.scheme, len(graphs.test) > 0)


def split_graphs(corpus: Corpus, rule: SplitRule, seed: int, repeat: int) -> Split:
    """Keeps whole graphs apart, for an inductive node or link task."""
    if corpus.num_graphs == 1:
        raise InputError("dataset.transductive: False holds out whole graphs, and there is one.")
    return split_items(corpus, torch.zeros(corpus.num_graphs, 1), rule, seed, repeat)


def uses_own(corpus: Corpus, rule: SplitRule) -> bool:
    paper = PROTOCOLS.get(rule.mode, {}).get(corpus.name, ()) is None
    return corpus.parts is not None and (rule.mode == "standard" or paper)


def split_items(corpus: Corpus, y: Tensor, rule: SplitRule, seed: int, repeat: int) -> Split:
    """Splits the items that have a label in ``y``."""
    index = repeat if rule.index < 0 else rule.index
    strata = _strata(y)
    if uses_own(corpus, rule):
        return _own(corpus, strata >= 0, rule, index, seed)
    items = (strata >= 0).nonzero()[:, 0]
    labels = strata[items].numpy()
    rng = np.random.RandomState((seed + index) % 2**32)
    scheme, tested = "resampled", True
    if rule.folds is not None:
        scheme, chosen = "kfold", _folds(labels, rule, index)
    elif rule.mode in ("per-class", *PROTOCOLS):
        if y.is_floating_point():
            raise InputError(f"dataset.split_mode: {rule.mode} needs one class for each item.")
        paper = rule.mode in PROTOCOLS
        chosen = _sized(corpus.name, rule.mode, labels, rng) if paper else _few(labels, rule, rng)
    else:
        tested = sum(rule.ratios[2:]) > 0
        sizes = _sizes(len(labels), rule.ratios)
        if rule.shuffle:
            chosen = _stratified(labels, sizes, rng)
        else:
            scheme, index, chosen = "fixed", 0, _cut(np.arange(len(labels)), sizes)
    return _checked([items[np.sort(part)] for part in chosen], index, scheme, tested)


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
    if not (own == 1).any() and (own == 2).any():
        # Epochs are chosen on validation data, so a dataset without any lends a tenth of train.
        order = torch.from_numpy(np.random.RandomState(seed % 2**32).permutation(len(train)))
        lent = -(-len(train) // 10)
        train, val = train[order[lent:].sort().values], train[order[:lent].sort().values]
    scheme = "fixed" if count == 1 else "multiple"
    return _checked([train, val, test], index, scheme, bool((own == 2).any()))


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
    if 2 * train > len(labels):
        return _stratified(labels, [train, val, test], rng)
    # Classes take turns, so that their shares are as even as their sizes allow.
    order = np.lexsort((rng.rand(len(labels)), _places(labels, rng)))
    return [order[:train], *_cut(rng.permutation(order[train:]), [val, test])]


def _folds(labels: np.ndarray, rule: SplitRule, index: int) -> list[np.ndarray]:
    from sklearn.model_selection import KFold, StratifiedKFold

    count = rule.folds or 0
    splitter = StratifiedKFold if "stratified" in rule.mode else KFold
    state = FOLD_SEED + index // count if rule.shuffle else None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = splitter(count, shuffle=rule.shuffle, random_state=state).split(labels, labels)
            folds = [fold for _, fold in pairs]
    except ValueError as error:
        raise InputError(f"Too few labelled items for {rule.mode}: {error}") from error
    test, val, *train = (folds[(index + step) % count] for step in range(count))
    return [np.concatenate(train), val, test]
