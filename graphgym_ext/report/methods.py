"""The rows of a paper's main table: methods, each tuned on validation for each problem."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphgym_ext.report.study import Problem, Study
from graphgym_ext.results.curves import Curves
from graphgym_ext.results.read import StoredDesign

MAX_METHODS = 24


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


def find_methods(study: Study, choices: Sequence[str] | None = None) -> list[Method]:
    """Groups the designs by ``choices``.

    By default those are the choices that are not numbers, or all if there are none, in grid order
    and as many as keep the table short.
    """
    if choices is not None:
        return _group(study, [study.check_choice(choice) for choice in choices])
    named = [choice for choice in study.choices if not study.is_numeric(choice)]
    named = named or list(study.choices)
    methods = _group(study, named[:1])
    for count in range(2, len(named) + 1):
        finer = _group(study, named[:count])
        if len(finer) > MAX_METHODS:
            break
        methods = finer
    return methods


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
