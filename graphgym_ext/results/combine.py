"""Several results folders as one study."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphgym_ext.errors import InputError
from graphgym_ext.results.layout import flatten
from graphgym_ext.results.problems import problem_names
from graphgym_ext.results.read import StoredDesign, read_folder

Placed = list[tuple[str, StoredDesign]]  # Each design with the name of its folder.

# With the problem and the run's number, these decide who is trained and tested on.
_SPLIT_KEYS = """shuffle_split transductive train_per_class val_size test_size edge_train_mode
    edge_message_ratio edge_negative_sampling_ratio""".split()  # noqa: SIM905
_UNREMARKED = ("out_dir", "name_tag", "seed", "accelerator", "dataset.dir", "dataset.cache_dir")


def read_folders(
    roots: Sequence[Path], metric: str = "auto"
) -> tuple[list[StoredDesign], list[str]]:
    """Returns the designs of all folders, and what a reader must be told about joining them.

    Designs with the same choices and config are pooled. If the choices of designs that differ do
    not tell them apart, the folder's name becomes a choice.
    """
    roots = list({root.resolve(): root for root in roots}.values())
    if len(roots) == 1:
        return read_folder(roots[0], metric), []
    short = [root.resolve().name for root in roots]
    names = short if len(set(short)) == len(short) else list(map(str, roots))
    placed = [
        (n, s) for n, root in zip(names, roots, strict=True) for s in read_folder(root, metric)
    ]
    keys = _unite_aliases(placed)
    problems: dict[str, Placed] = defaultdict(list)
    for problem, pair in zip(problem_names([s for _, s in placed]), placed, strict=True):
        problems[problem].append(pair)
    for problem, members in problems.items():
        _check_pairing(problem, members)
    notes = list(_notes(problems, set(keys.values())))

    by_folder = any(map(_same_choices_differ, problems.values()))
    seen: set[tuple[Any, ...]] = set()
    for problem, members in problems.items():
        for name, stored in members:
            stored.design.name = f"{name}/{stored.design.name}"
            if by_folder or not stored.design.aliases:  # Lone designs that are the same share one.
                folder = name if by_folder else names[0]
                stored.design.aliases = {"folder": folder} | stored.design.aliases
                del stored.values
            runs = {(problem, _choices(stored), r.seed, r.split_index): r for r in stored.records}
            stored.records = [record for key, record in runs.items() if key not in seen]
            seen |= runs.keys()
    return [stored for _, stored in placed if stored.records], notes


def _choices(stored: StoredDesign) -> str:
    return repr(sorted(stored.values.items()))


def _settings(stored: StoredDesign) -> dict[str, str]:
    return {k: repr(v) for k, v in flatten(stored.design.config) if k not in _UNREMARKED}


def _unite_aliases(placed: Placed) -> dict[str, str]:
    """Gives each key its first alias everywhere, so that a design has a value for all of them."""
    alias_of: dict[str, str] = {}
    for name, stored in placed:
        for alias, key in stored.plan.keys.items():
            if key not in alias_of and alias in alias_of.values():
                raise InputError(f"In {name}, the alias {alias} stands for another key: {key}.")
            alias_of.setdefault(key, alias)
    keys = {alias: key for key, alias in alias_of.items()}
    for _, stored in placed:
        own, aliases = stored.plan.keys, stored.design.aliases.items()
        stored.design.aliases = {alias_of.get(own.get(a, ""), a): value for a, value in aliases}
        stored.plan = replace(stored.plan, designs=[], keys=keys)
        # A folder that does not sweep a key still takes a stand on it.
        stored.design.aliases = stored.values if len(own) < len(keys) else stored.design.aliases
    return keys


def _check_pairing(problem: str, members: Placed) -> None:
    facts: dict[str, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for name, stored in members:
        for key, value in stored.design.config.get("dataset", {}).items():
            if key in _SPLIT_KEYS:
                facts[f"dataset.{key}"][name].add(value)
        for run in stored.ok:
            facts["the kind of split"][name].add(run.split_scheme)
            facts["the metric"][name].add(run.metric)
            if run.data_fingerprint:
                facts["the data"][name].add(run.data_fingerprint)
    for fact, values in facts.items():
        (first, expected), *others = values.items()
        for name, found in others:
            if found.isdisjoint(expected):
                raise InputError(
                    f"The splits of {first} and {name} do not pair on {problem}: they differ in "
                    f"{fact}. Report them one by one."
                )


def _same_choices_differ(members: Placed) -> bool:
    first: dict[str, StoredDesign] = {}
    for _, stored in members:
        other = first.setdefault(_choices(stored), stored)
        ours, theirs = _settings(stored), _settings(other)
        ids = {(r.seed, r.repeat, r.format_version): r.id for r in other.ok}
        other_code = any(
            ids.get((r.seed, r.repeat, r.format_version), r.id) != r.id for r in stored.ok
        )
        if other_code or any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys()):
            return True
    return False


def _notes(problems: dict[str, Placed], aliased: set[str]) -> Iterator[str]:
    homes: dict[str, list[set[str]]] = defaultdict(list)
    for problem, members in problems.items():
        homes[members[0][1].records[0].dataset].append({name for name, _ in members})
        values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name, stored in members:
            for key, value in _settings(stored).items():
                values[key][name].add(value)
        keys = [k for k in values if k not in aliased and not set.intersection(*values[k].values())]
        if keys:
            shown = ", ".join(keys[:8]) + ", and more" * (len(keys) > 8)
            yield f"On {problem}, the folders differ in {shown}."
    for dataset, folders in homes.items():
        if max(map(len, folders)) == 1 < len(set().union(*folders)):
            yield f"The folders split or score {dataset} differently, so are not compared on it."
