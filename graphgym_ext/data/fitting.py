"""What preprocessing learns from the training part of a split, and applies to all data."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import pack

_BLOCK = 2**22  # Cells that are held in double precision at once.
_EMBEDDING_WIDTH = 16


@dataclass(frozen=True, eq=False)
class ColumnFit:
    """How a matrix's columns become features: ``(value - shift) / scale``, then more columns.

    Attributes:
        fill: What stands in for a gap.
        scale: 0 for a column that training saw only zeros in, which keeps only its signs.
        marked: The columns that had gaps in training. Each gets a 0/1 column that marks them.
        categories: The columns that become one-hot, each with the names that training saw.
    """

    fill: Tensor
    shift: Tensor
    scale: Tensor
    marked: Tensor
    categories: dict[int, list[str]]

    @property
    def scaled(self) -> Tensor:
        return (self.shift != 0) | ((self.scale != 1) & (self.scale != 0))

    def apply(self, values: Tensor, names: dict[int, list[str]]) -> Tensor:
        """``names`` are those of the category numbers in ``values``."""
        numeric = [place for place in range(values.size(1)) if place not in self.categories]
        blocks = values.split(max(1, _BLOCK // values.size(1)))
        numbers = torch.cat([self._numbers(block)[:, numeric] for block in blocks])
        numbers = torch.cat([numbers, values[:, self.marked].isnan().float()], dim=1)
        if not self.categories:
            return numbers
        width = numbers.size(1)
        columns, entries = [torch.arange(width).expand(len(values), -1)], [numbers]
        for place, known in self.categories.items():
            found = self.lookup(place, values, names)[:, None]
            columns.append(width + found.clamp(min=0))
            entries.append((found >= 0).float())
            width += len(known)
        return pack(torch.cat(columns, dim=1), torch.cat(entries, dim=1), width)

    def lookup(self, place: int, values: Tensor, names: dict[int, list[str]]) -> Tensor:
        """Returns each row's place among the categories that training saw, or -1."""
        known = {name: number for number, name in enumerate(self.categories[place])}
        own = names.get(place) or list(
            map(str, range(int(values[:, place].numpy().max(initial=0)) + 1))
        )
        numbers = torch.tensor([known.get(name, -1) for name in own], dtype=torch.long)
        return numbers[values[:, place].long()]

    def _numbers(self, block: Tensor) -> Tensor:
        block = block.double().where(~block.isnan(), self.fill)
        return torch.where(self.scale == 0, block.sign(), (block - self.shift) / self.scale).float()


@dataclass(frozen=True, eq=False)
class Fit:
    """All that one split has taught. It is stored with the run.

    Attributes:
        columns: The fits of ``x`` and ``edge_attr``.
        idle: Those of the two that their fit leaves as they are. It still serves new data.
        mean_weight: What edge weights are divided by, if they are used.
        targets: ``[2, T]``: the shift and scale that turn a model's outputs into the user's units.
        class_counts: ``[T, classes]``: how often each label takes each value.
    """

    columns: dict[str, ColumnFit] = field(default_factory=dict)
    idle: tuple[str, ...] = ()
    mean_weight: float | None = None
    targets: Tensor | None = None
    class_counts: Tensor | None = None

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Fit":
        columns = {key: ColumnFit(**fit) for key, fit in stored["columns"].items()}
        return replace(Fit(**stored), columns=columns)

    def of_inputs(self) -> list[Any]:
        """Returns the values that decide what :meth:`apply` gives."""
        fits = (
            (key, *vars(fit).values()) for key, fit in self.columns.items() if key not in self.idle
        )
        return [*chain(*fits), self.mean_weight]

    def check(self, corpus: Corpus) -> list[str]:
        """Refuses new data that this cannot be applied to, and says what it lacks."""
        if self.mean_weight is not None and "edge_weight" not in corpus.data:
            raise InputError("The model was trained with edge weights, and these edges have none.")
        notes: list[str] = []
        for key, fit in self.columns.items():
            values, item = getattr(corpus.data, key), "node" if key == "x" else "edge"
            if (width := 0 if values is None else values.size(1)) != len(fit.fill):
                raise InputError(
                    f"It has {width} {item} features; the model reads {len(fit.fill)}."
                )
            notes += filter(None, [describe_gaps(corpus, key)])
            for place in fit.categories if len(values) else ():
                unseen = int((fit.lookup(place, values, corpus.categories.get(key, {})) < 0).sum())
                if unseen:
                    notes.append(
                        f"In {unseen:,} of {len(values):,} {item}s, {name_of(corpus, key, place)} "
                        "has a category that training never saw, which counts as none."
                    )
        return notes

    def apply(self, corpus: Corpus) -> Corpus:
        values = {
            key: fit.apply(corpus.data[key], corpus.categories.get(key, {}))
            for key, fit in self.columns.items()
            if key not in self.idle
        }
        if self.mean_weight is not None:
            weight = (corpus.data.edge_weight.flatten().double() / self.mean_weight).float()
            values |= {"edge_index": corpus.data.edge_index}
            values |= {"edge_weight": weight, "message_weight": weight}
        return corpus.with_values(**values)


def name_of(corpus: Corpus, key: str, place: int) -> str:
    return corpus.columns[key][place] if corpus.columns.get(key) else f"column {place}"


def describe_gaps(corpus: Corpus, key: str) -> str:
    gaps = corpus.data[key].isnan().sum(0)
    places = gaps.nonzero()[:, 0].tolist()
    counts = ", ".join(f"{int(gaps[p]):,} in {name_of(corpus, key, p)}" for p in places[:6])
    more = f", and more in {len(places) - 6:,} columns" * (len(places) > 6)
    return f"Missing values are filled with the training mean: {counts}{more}." * bool(places)


def fit_columns(
    values: Tensor, rows: Tensor, names: dict[int, list[str]], scales: Tensor
) -> ColumnFit:
    """Fits on the training ``rows``. Only the columns that ``scales`` marks may be scaled."""
    step = max(1, _BLOCK // max(1, len(rows)))
    blocks = (values[rows, at : at + step].double() for at in range(0, values.size(1), step))
    fill, shift, scale, gaps = map(torch.cat, zip(*map(_statistics, blocks), strict=True))
    scales = scales.clone()
    scales[list(names)] = False
    if scales.any() and not names and _has_unit_rows(values, rows):
        scales[:] = False
    seen = {
        place: [own[number] for number in values[rows, place].unique().long().tolist()] or [""]
        for place, own in names.items()
    }
    return ColumnFit(fill, shift * scales, scale.where(scales, 1), gaps.nonzero()[:, 0], seen)


def without_row_numbers(fit: ColumnFit, values: Tensor) -> ColumnFit:
    """Makes zeros of the columns that number the rows, in a matrix whose columns have no names."""
    scale = fit.scale.clone()
    for place in fit.shift.nonzero()[:, 0].tolist():
        if numbers_rows(values[:, place].double().numpy()):
            scale[place] = torch.inf
    return replace(fit, scale=scale)


def fit_flags(values: Tensor, chosen: Tensor) -> ColumnFit:
    """Returns what :func:`fit_columns` would for a matrix of 0 and 1, in one pass over it."""
    fill = (chosen.float() @ values.float() / chosen.sum().clamp(min=1)).double()
    return ColumnFit(fill, fill * 0, torch.ones_like(fill), torch.empty(0, dtype=torch.long), {})


def _statistics(x: Tensor) -> tuple[Tensor, ...]:
    """Each rule gives the same features whatever the column's unit, and leaves 0/1 as it is."""
    known = ~x.isnan()
    count, zeroed = known.sum(0), x.nan_to_num(0)
    mean = zeroed.sum(0) / count.clamp(min=1)
    deviation = ((x - mean).nan_to_num(0).square().sum(0) / count.clamp(min=1)).sqrt()
    ends = x.new_full((1, x.size(1)), torch.inf)
    low = torch.cat([x.nan_to_num(torch.inf), ends]).amin(0)
    high = torch.cat([x.nan_to_num(-torch.inf), -ends]).amax(0)
    two_values = ((x == low) | (x == high) | ~known).all(0)
    shift, scale = low.where(two_values, mean), (high - low).where(two_values, deviation)
    # A constant stays one, since sums over neighbours count by it. Zeros stay, which is sparse.
    others = zeroed.count_nonzero(0)
    keeps_zero = (2 * others <= count) | (low >= high)
    size = (zeroed.square().sum(0) / others.clamp(min=1)).sqrt()
    return mean, shift.where(~keeps_zero, 0), size.where(keeps_zero, scale), ~known.all(0)


def _has_unit_rows(values: Tensor, rows: Tensor) -> bool:
    """Rows that sum to one, or have length one, are shares or embeddings: already on one scale."""
    if values.size(1) < _EMBEDDING_WIDTH:
        return False
    sample = values[rows[:1000]].double()
    norms = (sample.norm(p, dim=1) for p in (1, 2))
    return any((((norm - 1).abs() < 1e-3) | (norm == 0)).all() for norm in norms)


def numbers_rows(column: np.ndarray) -> bool:
    """Tells whether whole numbers all differ where measurements would almost surely repeat."""
    count = len(column)
    span = np.ptp(column) + 1 if count >= 10 else 0
    # Of n draws from `span` values, none repeats with a chance of exp(-n * n / 2 / span).
    if not count <= span <= max(count, count * count / 28) or (column % 1).any():
        return False
    return len(np.unique(column)) == count


def fit_targets(y: Tensor) -> Tensor:
    mean = y.double().nanmean(0).nan_to_num(0)
    deviation = (y - mean).square().nanmean(0).sqrt()
    return torch.stack([mean, deviation.where(deviation > 0, mean.abs().clamp(min=1e-30))]).float()


def count_classes(y: Tensor, classes: int) -> Tensor:
    if y.is_floating_point():
        return torch.stack([(y == 0).sum(0), (y == 1).sum(0)], dim=1)
    return y[y >= 0].bincount(minlength=classes)[None]
