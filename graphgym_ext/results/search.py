"""What a tuned design's search tried, and what it found."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution

KINDS = ("uniform", "loguniform", "int")
CHOICE = "choice"
_EDGE = 0.05  # The share of a continuous range, at each end, that counts as its edge.


def quiet_study(sampler: str = "RandomSampler", **options: Any) -> "Study":
    """Returns an empty Optuna study that maximises, without Optuna's remarks on it."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            made = getattr(optuna.samplers, sampler)(**options)
            return optuna.create_study(direction="maximize", sampler=made)
    finally:
        optuna.logging.set_verbosity(verbosity)


@dataclass(frozen=True)
class Range:
    """What one key may be: one of ``values`` or, under one of ``KINDS``, between the two.

    ``extensible`` tells for each end whether the key could go beyond it.
    """

    key: str
    alias: str
    kind: str
    values: list[Any]
    extensible: tuple[bool, bool] = (True, True)

    def __str__(self) -> str:
        listed = ",".join(f"{v:g}" if isinstance(v, float) else str(v) for v in self.values)
        return f"[{listed}]" if self.kind == CHOICE else f"{self.kind}({listed})"

    @property
    def is_numeric(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)

    def distribution(self) -> "BaseDistribution":
        """Optuna draws a choice's place in ``values``, where numbers are in order."""
        from optuna import distributions

        if self.kind == "int":
            return distributions.IntDistribution(*self.values)
        if self.kind != CHOICE:
            low, high = self.values
            return distributions.FloatDistribution(low, high, log=self.kind == "loguniform")
        if self.is_numeric:
            return distributions.IntDistribution(0, len(self.values) - 1)
        return distributions.CategoricalDistribution(range(len(self.values)))

    def from_draw(self, drawn: Any) -> Any:
        if self.kind == CHOICE:
            return self.values[drawn]
        low, high = self.values
        return drawn if self.kind == "int" else min(max(float(f"{drawn:.3g}"), low), high)

    def to_draw(self, value: Any) -> Any:
        return self.values.index(value) if self.kind == CHOICE else value

    def edge(self, value: Any) -> str | None:
        """Names the end that a value lies at, if a wider range could have held a better one."""
        low, high = self.values[0], self.values[-1]
        if not self.is_numeric or (self.kind == CHOICE and len(self.values) < 3):
            return None
        scale = math.log if self.kind == "loguniform" else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        margin = 0 if self.kind in ("int", CHOICE) else _EDGE
        if place <= margin and self.extensible[0]:
            return "low"
        return "high" if place >= 1 - margin and self.extensible[1] else None


@dataclass(frozen=True)
class Score:
    """How one trial stands on one split after ``epochs``. Its ``val`` is the best so far.

    ``status`` is ``paused``, ``complete``, ``diverged`` or ``failed``. ``loss`` is the validation
    loss at the epoch of ``val``.
    """

    status: str
    epochs: int = 0
    val: float | None = None
    loss: float | None = None
    params: int | None = None
    error: str | None = None


@dataclass
class Search:
    """The trials of one design. ``scores[split][trial]`` is the last that was seen of each.

    ``splits`` gives each split's index, and ``winners`` its best trial. Until a split's search has
    ended, it has no scores and no winner.
    """

    ranges: list[Range]
    metric: str
    higher_is_better: bool
    splits: list[int]
    trials: list[dict[str, Any]] = field(default_factory=list)  # Each one's value for each key.
    scores: list[list[Score]] = field(default_factory=list)
    winners: list[int | None] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Search":
        ranges = [Range(**found) for found in content["ranges"]]
        scores = [[Score(**score) for score in split] for split in content["scores"]]
        return replace(cls(**content), ranges=ranges, scores=scores)

    def winner_name(self, design: str, split: int) -> str:
        """The name of a winner's config. ``split`` is a place in ``splits``."""
        return design if len(self.splits) == 1 else f"{design}-split{self.splits[split]}"
