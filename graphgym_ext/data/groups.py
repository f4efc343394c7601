"""Items that belong together: copies of a graph, and drawing parts that keep groups whole."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor
from torch_geometric.utils import scatter

from graphgym_ext.data import molecules
from graphgym_ext.data.cache import Cache
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError

_ROUNDS = 8
_ODD = 0x9E3779B97F4A7C15 - 2**64


@dataclass(frozen=True)
class Grouping:
    """What drawn splits keep together, beside the groups of the user's own column."""

    copies: bool = False
    scaffolds: bool = False
    needs_scaffolds: bool = False
    acyclic_as_one: bool = False
    inductive: bool = False


def with_groups(corpus: Corpus, how: Grouping, cache: Cache) -> Corpus:
    """Returns the corpus with the groups and times of whatever is split: items, or whole graphs."""
    if how.needs_scaffolds and (corpus.smiles is None or corpus.task != "graph"):
        raise InputError("A split by scaffold needs molecules with their SMILES.")
    whole = corpus.task == "graph" or (how.inductive and corpus.num_graphs > 1)
    links, data = corpus.task == "link_pred", corpus.data
    if links and corpus.groups is not None and not whole:
        raise InputError("A link task has no split by dataset.group_column. It can split by time.")
    owner = corpus.batch[data.edge_index[0]] if links else corpus.batch
    count = corpus.num_graphs if corpus.task == "graph" else len(owner)
    for role, values in (("time", corpus.times), ("group", corpus.groups)):
        if values is not None and len(values) != count:
            raise InputError(f"dataset.{role}_column has {len(values):,} values, not {count:,}.")
    found = {}
    if corpus.groups is not None:
        found[f"groups of {corpus.grouped_by}"] = corpus.groups
    if whole and corpus.task != "graph":
        if corpus.times is not None:
            latest = scatter(
                corpus.times.nan_to_num(-torch.inf), owner, 0, corpus.num_graphs, "max"
            )
            corpus = replace(corpus, times=latest)
        for name, values in found.items():
            found[name] = scatter(unite(values, owner), owner, 0, corpus.num_graphs, "max")
    if corpus.task == "graph" and how.scaffolds and (smiles := corpus.smiles):
        rings = cache.get("scaffolds", (smiles,), lambda: molecules.scaffolds(smiles))
        alone = -torch.arange(len(rings))
        found["scaffolds"] = rings if how.acyclic_as_one else rings.where(rings > 0, alone)
    if whole and how.copies and not how.acyclic_as_one:
        same = known_copies(corpus, cache)
        found |= {"distinct graphs": same} if int(same.max()) + 1 < len(same) else {}
    if not found:
        return corpus
    return replace(corpus, groups=unite(*found.values()), grouped_by=next(iter(found)))


def known_copies(corpus: Corpus, cache: Cache) -> Tensor:
    return cache.get("copies", (corpus.fingerprint,), lambda: copies(corpus))


def copies(corpus: Corpus) -> Tensor:
    """Numbers graphs alike if they have the same features and edges, in any order of their nodes.

    It compares colours after some rounds of refinement, which is all that a GNN can see.
    """
    data, count = corpus.data, corpus.num_nodes
    colour = torch.ones(count, dtype=torch.long) if corpus.degree_features else _hash_rows(data.x)
    source, target = data.edge_index
    kinds = [_hash_rows(data[key]) for key in ("edge_attr", "edge_weight") if key in data]
    kind = sum(kinds) | 1
    for _ in range(_ROUNDS):
        sent = mix(colour).index_select(0, source)
        colour = mix(mix(colour + 1).index_add_(0, target, sent.mul_(kind) if kinds else sent))
    total = colour.new_zeros(corpus.num_graphs).index_add_(0, corpus.batch, colour)
    return total.unique(return_inverse=True)[1]


def _hash_rows(values: Tensor) -> Tensor:
    values = values.reshape(len(values), -1) if len(values) else values.new_zeros(0, 1)
    salt = mix(torch.arange(1, values.size(1) + 1))
    blocks = values.split(max(1, 2**20 // values.size(1)))
    bits = ((block.float().nan_to_num(1e38) + 0.0).view(torch.int32) for block in blocks)
    return torch.cat([mix(block + salt).sum(1) for block in bits])


def mix(value: Tensor) -> Tensor:
    """Scrambles 64-bit numbers."""
    for _ in range(2):
        value = (value ^ (value >> 31 & 2**33 - 1)) * _ODD
    return value


def unite(*groupings: Tensor) -> Tensor:
    """Numbers the items alike that any of the groupings, or a chain of them, puts together."""
    count, items = len(groupings[0]), np.arange(len(groupings[0]))
    firsts = [np.unique(g.numpy(), return_index=True, return_inverse=True)[1:] for g in groupings]
    ends = np.tile(items, len(firsts)), np.concatenate([first[at] for first, at in firsts])
    graph = coo_array((np.ones(len(ends[0])), ends), (count, count))
    return torch.from_numpy(csgraph.connected_components(graph, directed=False)[1]).long()


def divide(
    groups: np.ndarray,
    labels: np.ndarray,
    shares: list[float],
    rng: np.random.RandomState | None,
    what: str,
) -> list[np.ndarray]:
    """Gives each part whole groups, with about its share of each class. ``what`` names them.

    Without ``rng`` the groups are cut in their stored order.
    """
    _, first, group, size = np.unique(groups, True, True, True)
    wanted = np.flatnonzero(shares)
    if len(size) < len(wanted):
        raise InputError(
            f"There are only {len(size)} {what}, too few for {len(wanted)} parts that share none. "
            "To let them be cut, set dataset.group_column to none."
        )
    kind = np.zeros(len(size), dtype=np.int64)
    if rng is not None:  # A group counts for the rarest class that it holds.
        rank = np.bincount(labels).argsort(kind="stable").argsort()
        np.maximum.at(kind, group, rank.max() - rank[labels])
    goal = np.array([*shares, max(0, 1 - sum(shares))])
    part = np.full(len(size), -1)
    # A large group would overfill a small part, so those go first, to the part with the most room.
    large = np.flatnonzero((size > len(groups) * goal[wanted].min() / 2) & (rng is not None))
    room = goal * len(groups)
    for one in sorted(large, key=lambda one: -size[one]):
        fits = np.flatnonzero(room >= max(size[one], room.max() * 0.999))
        part[one] = rng.choice(fits) if rng and len(fits) else room.argmax()
        room[part[one]] -= size[one]
    rest = np.flatnonzero(part < 0)
    order = rest[np.lexsort((rng.rand(len(rest)) if rng else first[rest], kind[rest]))]
    ends, totals = size[order].cumsum(), np.bincount(kind[order], size[order])
    middle = ends - size[order] / 2 - (totals.cumsum() - totals)[kind[order]]
    limits = room.clip(min=0).cumsum() / max(room.clip(min=0).sum(), 1e-9)
    part[order] = np.searchsorted(limits, middle / totals[kind[order]])
    for empty in wanted[~np.isin(wanted, part)]:
        counts = np.bincount(part, minlength=len(goal))
        counts[-1] *= 2  # Groups that no part uses can all be spared.
        spare = np.flatnonzero(part == counts.argmax())
        part[spare[size[spare].argmin()]] = empty
    return [np.flatnonzero(part[group] == place) for place in range(len(shares))]


def largest_first(groups: np.ndarray, shares: list[float]) -> list[np.ndarray]:
    """MoleculeNet's and OGB's scaffold split: each group goes to the first part that it fits."""
    _, first, group, size = np.unique(groups, True, True, True)
    limits, filled = np.cumsum(shares) * len(groups) + 1e-6, np.zeros(len(shares))
    part = np.empty(len(size), dtype=np.int64)
    last = np.flatnonzero(shares)[-1] if sum(shares) > 1 - 1e-6 else len(shares)
    for one in np.lexsort((-first, -size)):
        fits = np.flatnonzero(filled.cumsum() + size[one] <= limits)
        part[one] = min(fits[0] if len(fits) else last, last)
        filled[part[one] : part[one] + 1] += size[one]
    return [np.flatnonzero(part[group] == place) for place in range(len(shares))]
