"""Which choices are methods and which are tuning, and so the rows of a paper's main table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphgym_ext.report.study import Problem, Study
from graphgym_ext.results.curves import Curves
from graphgym_ext.results.read import StoredDesign

MAX_METHODS = 24
# Keys whose values are names, but which any method is tuned over.
TUNING_KEYS = (
    *("optim.", "train.", "gnn.act", "gnn.batchnorm", "gnn.l2norm"),
    *("backbone.residual", "dataset.normalize_features"),
)


@dataclass
class Method:
    """The designs that agree on the ``values`` of the table's choices, by problem."""

    values: dict[str, str]
    designs: dict[str, list[int]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " ".join(f"{choice}={value}" for choice, value in self.values.items()) or "base"

    def on(self, problem: Problem) -> np.ndarray:
        return np.array(self.designs.get(problem.name, []), int)


def method_choices(study: Study, asked: Sequence[str] | None = None) -> list[str]:
    """The choices that are questions. All others are tuned on validation.

    By default those are the ones whose values are names, apart from the usual tuning keys. Failing
    any, they are those keys or else, if one choice alone varies, that one.
    """
    if asked is not None:
        return [study.check_choice(choice) for choice in asked]
    named = [choice for choice in study.choices if not study.is_numeric(choice)]
    keys = study.designs[0].plan.keys
    structural = [c for c in named if not keys.get(c, "").startswith(TUNING_KEYS)]
    return structural or named or list(study.choices)[: len(study.choices) == 1]


def table_choices(study: Study, asked: Sequence[str] | None = None) -> list[str]:
    """The choices that make the table's rows: in grid order, and as many as keep it short."""
    choices = method_choices(study, asked) or list(study.choices)
    count = len(choices)
    while asked is None and count > 1 and len(_group(study, choices[:count])) > MAX_METHODS:
        count -= 1
    return choices[:count]


def find_methods(study: Study, choices: Sequence[str] | None = None) -> list[Method]:
    return _group(study, table_choices(study, choices))


def _group(study: Study, choices: list[str]) -> list[Method]:
    methods: dict[tuple, Method] = {}
    for problem in study.problems:
        for design, (stored, *_) in enumerate(problem.stored):
            key = tuple(str(stored.values.get(choice)) for choice in choices)
            if key not in methods:
                own = stored.design.aliases
                methods[key] = Method({c: str(own[c]) for c in choices if c in own})
            methods[key].designs.setdefault(problem.name, []).append(design)
    return list(methods.values())


def curves(folders: list[StoredDesign], split: str) -> Curves | None:
    """A design's curves on one split, from its runs that ended well."""
    logs = [stored.stats(run, split) for stored in folders for run in stored.ok]
    return Curves.of(logs) if logs and all(logs) else None


def chosen_on_test(problem: Problem, designs: np.ndarray) -> np.ndarray:
    """Each run's score for the design and epoch with the best mean *test* score.

    This is the optimistic protocol of many papers on the TU datasets.
    """
    peaks = []
    for design in designs:
        found = curves(problem.stored[design], "test")
        if found:
            scores = problem.scale * found.column(problem.metric)
            peak = np.nan_to_num(problem.sign * scores.mean(0), nan=-np.inf).argmax()
            peaks.append(scores[:, peak])
    return max(peaks, key=lambda scores: problem.sign * scores.mean(), default=np.empty(0))
