"""The report's conclusions, in words."""

import math
from collections import defaultdict

from scipy.special import ndtri

from graphgym_ext.report import checks
from graphgym_ext.report.comparisons import (
    EQUAL,
    HELPS,
    HURTS,
    UNCLEAR,
    UNTESTED,
    WITHHELD,
    Comparison,
    Finding,
)
from graphgym_ext.report.methods import method_choices
from graphgym_ext.report.numbers import interval, number
from graphgym_ext.report.study import Study
from graphgym_ext.results.stock import FINAL_WEIGHTS
from graphgym_ext.results.table import STATUSES
from graphgym_ext.terminal import count

_PHRASES = {
    HELPS: "helps",
    HURTS: "hurts",
    EQUAL: "is equal within the margin",
    UNCLEAR: "is not distinguishable",
    WITHHELD: "gets no verdict",
    UNTESTED: "cannot be tested",
}
_MOST_NAMED = 3
_WORTH_MORE_RUNS = 0.75  # If they could narrow the interval to this share of its width.


def join(names: list[str]) -> str:
    if len(names) > 2 * _MOST_NAMED:
        return count(len(names), "dataset")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def within(c: Comparison) -> str:
    return " ".join(f"{alias}={value}" for alias, value in c.within.items())


def question(c: Comparison) -> str:
    return f"{c.choice}={c.value}, against {c.baseline}" + (
        f", with {within(c)}" if c.within else ""
    )


def sentence(finding: Finding) -> str:
    parts = []
    for verdict, phrase in _PHRASES.items():
        if own := [c for c in finding.comparisons if c.verdict == verdict]:
            names = [c.problem.name for c in own]
            where = join(names) if len(names) <= _MOST_NAMED else count(len(names), "dataset")
            limited = verdict in (HELPS, HURTS, EQUAL) and any(c.on_these_items_only for c in own)
            parts.append(f"{phrase} on {where}" + " (on these test items only)" * limited)
    flagged = any(any(c.flags) for c in finding.comparisons)
    return f"{question(finding.first)}, {'; '.join(parts)}." + " Mind the flags." * flagged


def possible(finding: Finding) -> tuple[float, float]:
    return (-math.inf, math.inf) if finding.relative else (-100, 100)


def overall(finding: Finding) -> str:
    if (test := finding.overall) is None:
        return ""
    unit = "% of the baseline" if finding.relative else " points"
    if test.half_width >= 100:
        mean = number(test.difference, 2, "+")
        return f"The mean gain is {mean}{unit}, but {test.n} datasets say nothing about others."
    return (
        f"Across {count(test.n, 'dataset')}, as a sample of others like them, it "
        f"{_PHRASES[test.verdict]}: a mean gain of {number(test.difference, 2, '+')}{unit} "
        f"({interval(test.difference, test.half_width, 2, '+', possible(finding))})."
    )


def tone(finding: Finding) -> str:
    clear = {c.verdict for c in finding.comparisons} & {HELPS, HURTS}
    return "mixed" if len(clear) > 1 else clear.pop() if clear else "not"


def flags(c: Comparison) -> list[str]:
    """What is wrong with the runs behind a comparison."""
    return [
        f"{name} {flag}"
        for name, own in zip((c.value, c.baseline), c.flags, strict=True)
        for flag in own
    ]


def advice(c: Comparison) -> str:
    """Says whether more runs could settle what the data cannot tell."""
    if c.verdict != UNCLEAR:
        return ""
    runs = f"more {'splits' if c.problem.several_splits else 'seeds'}"
    if c.on_these_items_only:
        return "more seeds would narrow this"
    if not c.counts_items:
        return "training anew, which keeps predictions, may narrow this"
    if c.problem.scheme == "kfold" and not c.problem.retested:
        return "repeating the folds may narrow this, and would show how far"
    floor = float(ndtri(0.975)) * math.sqrt(c.estimate.items)
    if floor > _WORTH_MORE_RUNS * c.half_width:
        return f"{runs} would not help much: only more test data would"
    return f"{runs} would help" + f", down to ±{number(floor, c.problem.digits)}" * (floor > 0)


def caveats(c: Comparison) -> list[str]:
    """What else a reader must know of a comparison."""
    margin = f"±{number(c.margin, c.problem.digits)}"
    notes = {
        f"best of {c.designs[0]} against best of {c.designs[1]}": c.tuned,
        f"within {margin}": c.within_margin,
        f"only one {c.problem.unit_name}": c.n == 1,
        f"no {c.problem.unit_name} in common": c.n == 0 and all(c.chosen),
        f"{', '.join(c.together_with)} changed too": c.together_with,
        "on these test items only": c.on_these_items_only and c.n > 1,
        "on validation": not c.problem.tested,
        advice(c): advice(c),
    }
    return [note for note, applies in notes.items() if applies]


def warnings(study: Study) -> list[str]:
    """What limits every conclusion, most serious first."""
    notes = [*study.notes]
    statuses = study.runs["status"].value_counts()
    if lost := [f"{statuses[status]:,} {status}" for status in STATUSES if status in statuses]:
        notes.append(f"Not all of the {len(study.runs):,} runs have a score: {join(lost)}.")
        if "missing" in statuses:
            notes[-1] += " The grid is still running or was stopped, so these results may change."
    if (study.runs["path"] == FINAL_WEIGHTS).any():
        notes.append(
            "Stock GraphGym tested these runs once, on the final weights. Their test scores are"
            " not those of the best validation epoch."
        )
    if names := [p.name for p in study.problems if not p.tested]:
        notes.append(
            f"There is no test split on {join(names)}. The scores shown there are validation"
            " scores, which also chose the epoch and so are optimistic."
        )
    if names := [p.name for p in study.problems if checks.NO_SKILL in checks.flags(p, p.all)]:
        notes.append(f"On {join(names)}, even the best design {checks.NO_SKILL}.")
    if names := [p.name for p in study.problems if not p.unit.max() and len(p.labels) > 1]:
        notes.append(f"With one seed on {join(names)}, no test is possible. Raise --repeat.")
    return notes + unlike_versions(study)


def untested(study: Study) -> str:
    if method_choices(study) or not study.choices:
        return ""
    return (
        "Every choice is a number, so all are taken for tuning. To test one, name it in "
        "`report --methods`."
    )


def unlike_versions(study: Study) -> list[str]:
    """Says where runs that are compared were trained by different software or devices."""
    notes = []
    for name, designs in study.planned.items():
        used: dict[str, set[str]] = defaultdict(set)
        for run in (run for folders in designs.values() for stored in folders for run in stored.ok):
            for part, version in (run.versions | {"device": run.device}).items():
                used[part] |= {version} if version else set()
        if mixed := [f"{part} {' and '.join(sorted(v))}" for part, v in used.items() if len(v) > 1]:
            notes.append(f"On {name}, runs come from {'; '.join(mixed)}. That can move scores.")
    return notes


def scope(study: Study) -> list[str]:
    """What the intervals and tests cover."""
    kinds = defaultdict(list)
    for p in study.problems:
        if p.unit.max():
            kinds[p.has_items, p.several_splits].append(p.name)
    covered = {
        (True, False): "intervals cover seeds and the sampling of test items, for models trained"
        " on the one split.",
        (True, True): "intervals cover seeds, splits and the sampling of items.",
        (False, False): "the runs kept no predictions, so intervals cover training noise only:"
        " other test items could give another answer.",
        (False, True): "the runs kept no predictions, so intervals allow for shared test items by"
        " Nadeau and Bengio's rule of thumb.",
    }
    return [f"On {join(names)}, {covered[kind]}" for kind, names in kinds.items()]
