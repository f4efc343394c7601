"""Link prediction: labelled pairs, and a message graph that gives none of the answers away."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor
from torch_geometric.utils import cumsum, scatter

from graphgym_ext.data.convert import degree_features
from graphgym_ext.data.corpus import PARTS, UNUSED, Corpus, edge_keys
from graphgym_ext.data.splits import (
    Split,
    SplitRule,
    graphs_apart,
    split_graphs,
    split_items,
    uses_own,
)
from graphgym_ext.errors import InputError

_ROUNDS = 64
_ENOUGH_CYCLES, _MOST_EDGES = 10, 0.9


@dataclass(frozen=True)
class LinkRule:
    """``negatives`` is the number of non-edges for each edge. Under ``disjoint``, a share
    ``message_ratio`` of the training edges carries messages, and only the rest are predicted.
    ``hide`` takes a dataset's own validation and test pairs out of its graph. With ``sides``,
    non-edges of a graph with two sides join those sides, as its edges do."""

    negatives: float = 1.0
    disjoint: bool = False
    message_ratio: float = 0.8
    hide: bool = True
    sides: bool = True


def split_links(
    corpus: Corpus, rule: SplitRule, links: LinkRule, seed: int, repeat: int
) -> tuple[Corpus, Split]:
    """Returns the graph that the model may see, and a split of labelled pairs."""
    data = corpus.data
    # An edge, its reverse and their repeats are one pair, and are held out together.
    codes = _codes(data.edge_index, corpus.num_nodes)
    if "edge_label" in data and "edge_label_index" in data:
        split = split_items(replace(corpus, groups=None), data.edge_label, rule, seed, repeat)
        attrs = {"edge_label_index": data.edge_label_index, "edge_label": data.edge_label}
        # OGB splits by time, so a pair that is held out may rightly have met before.
        if links.hide and not (corpus.name.startswith("ogbl") and uses_own(corpus, rule)):
            held_out = data.edge_label_index[:, torch.cat([split.val, split.test])]
            corpus = keep_edges(corpus, ~torch.isin(codes, _codes(held_out, corpus.num_nodes)))
        return corpus, replace(split, attrs=attrs)

    distinct, pair_of_edge = codes.unique(return_inverse=True)
    pairs = _pairs(distinct, corpus.num_nodes)
    between = pairs[0] != pairs[1]
    pairs, graph = pairs[:, between], corpus.batch[pairs[0, between]]

    def earliest(values: Tensor | None) -> Tensor | None:
        return None if values is None else scatter(values, pair_of_edge, reduce="min")[between]

    own = uses_own(corpus, rule)
    if own or rule.transductive:
        given = corpus.edge_parts
        if given is not None:  # A pair that is listed in two parts belongs to the first.
            given = earliest(given[0].long() % 4)[None]  # type: ignore[index]
            given = given.masked_fill(given == 3, UNUSED)
        by_pair = replace(corpus, parts=given, times=earliest(corpus.times), groups=None)
        split = split_items(by_pair, torch.zeros(len(graph), 1), rule, seed, repeat)
        parts = [getattr(split, part) for part in PARTS]
        if not rule.transductive:
            split = replace(split, graphs=graphs_apart(corpus, [pairs[0, part] for part in parts]))
    else:
        split = split_graphs(corpus, rule, seed, repeat)
        parts = [torch.isin(graph, getattr(split, part)).nonzero()[:, 0] for part in PARTS]
    whole_parts, known_at = list(parts), _known_at(corpus, rule, earliest(corpus.times), parts)

    rng = np.random.RandomState([seed % 2**32, split.index])
    messages = [parts[0]] if not links.disjoint else []
    in_turn = links.sides and (own or rule.mode == "time" or not rule.transductive)
    for place in range(3):
        if links.disjoint if place == 0 else not rule.transductive:
            draws = np.random.RandomState([seed % 2**32, split.index, place]) if in_turn else rng
            shuffled = parts[place][draws.permutation(len(parts[place]))]
            kept = min(int(len(shuffled) * links.message_ratio), max(0, len(shuffled) - 1))
            messages.append(shuffled[:kept])
            parts[place] = shuffled[kept:]

    if in_turn:  # Later parts are unknown to earlier ones, even as pairs to avoid.
        absent = []
        for place, part in enumerate(parts):
            known = distinct[between][torch.cat(whole_parts[: place + 1])]
            so_far = keep_edges(corpus, torch.isin(codes, known) & (known_at <= place))
            draws = np.random.RandomState([seed % 2**32, split.index, place, 1])
            absent += _non_edges(so_far, pairs, [part], links, draws)
    else:
        absent = _non_edges(corpus, pairs, parts, links, rng)
    attrs, rows = _label(pairs, parts, absent, rng)
    visible = _codes(pairs[:, torch.cat(messages)], corpus.num_nodes)
    keep = torch.isin(codes, visible) | (data.edge_index[0] == data.edge_index[1])
    keep &= known_at == 0
    visible_graph = keep_edges(corpus, keep, narrow=in_turn and rule.transductive)
    return visible_graph, Split(*rows, split.index, split.scheme, attrs, split.graphs)


def _known_at(corpus: Corpus, rule: SplitRule, times: Tensor | None, parts: list[Tensor]) -> Tensor:
    """Returns the part from which each edge is known. A later repeat of a training edge is not."""
    if rule.transductive and uses_own(corpus, rule) and corpus.edge_parts is not None:
        return corpus.edge_parts[0].long() % 4
    if rule.transductive and rule.mode == "time" and times is not None and corpus.times is not None:
        starts = torch.stack([times[part].min() for part in parts[1:] if len(part)])
        return torch.bucketize(corpus.times, starts, right=True)
    return torch.zeros_like(corpus.data.edge_index[0])


def keep_edges(corpus: Corpus, keep: Tensor, narrow: bool = False) -> Corpus:
    """Returns the corpus with only these edges, and no trace of the others in its features."""
    values = {key: corpus.data[key][keep] for key in edge_keys(corpus.data)}
    values["edge_index"] = corpus.data.edge_index[:, keep]
    if corpus.degree_features:
        width = None if narrow else corpus.dim_in
        values["x"] = degree_features(values["edge_index"], corpus.num_nodes, width)
    return corpus.with_values(**values)


def two_sides(corpus: Corpus) -> Tensor | None:
    """Returns each node's side, 0 or 1, or 2 if it has no edges. ``None`` if there are no sides."""
    edges, count = corpus.data.edge_index, corpus.num_nodes
    source, target = edges[:, edges[0] != edges[1]].numpy()
    surplus = np.bincount(source, minlength=count) - np.bincount(target, minlength=count)
    # A component has two sides if walks of even and of odd length never end at the same node.
    ends = np.append(source, source + count), np.append(target + count, target)
    twice = coo_array((np.ones(len(ends[0])), ends), (2 * count, 2 * count))
    even, odd = csgraph.connected_components(twice, directed=False)[1].reshape(2, -1)
    cycles = len(np.unique(_codes(edges, count))) - count + len(np.unique(np.minimum(even, odd)))
    if (even != odd).all() and cycles >= _ENOUGH_CYCLES:
        # In each component, side 0 is the one that more edges are listed from.
        votes = np.bincount(even, surplus, 2 * count)
        side = np.where(votes[even] == votes[odd], even > odd, votes[even] < votes[odd])
    else:
        side = surplus <= 0
        if len(source) < 10 * _ENOUGH_CYCLES or (side[target] > side[source]).mean() < _MOST_EDGES:
            return None
    alone = np.bincount(np.append(source, target), minlength=count) == 0
    return torch.from_numpy(np.where(alone, 2, side))


def sample_non_edges(
    corpus: Corpus, models: Tensor, rng: np.random.RandomState, side: Tensor | None = None
) -> Tensor:
    """Draws a new, unjoined pair for each of ``models``, whose ends have the same graph and sides.

    Gives -1 where a graph has run out.
    """
    pool = corpus.batch * 3 + (0 if side is None else side)
    nodes, sizes = pool.argsort(stable=True), pool.bincount()
    start, size = cumsum(sizes)[pool[models]], sizes[pool[models]]
    taken = _codes(corpus.data.edge_index, corpus.num_nodes).unique()
    result, wanted = torch.full(models.shape, -1), torch.arange(models.size(1))
    for _ in range(_ROUNDS):
        if len(wanted) == 0:
            break
        draw = nodes[start[:, wanted] + torch.from_numpy(rng.randint(size[:, wanted].numpy()))]
        codes = _codes(draw, corpus.num_nodes)
        fresh = torch.zeros(len(codes), dtype=torch.bool)
        fresh[torch.from_numpy(np.unique(codes.numpy(), return_index=True)[1])] = True
        fresh &= (draw[0] != draw[1]) & ~torch.isin(codes, taken)
        result[:, wanted[fresh]] = draw[:, fresh]
        taken, wanted = torch.cat([taken, codes[fresh]]), wanted[~fresh]
    return result


def _non_edges(
    corpus: Corpus, pairs: Tensor, parts: list[Tensor], links: LinkRule, rng: np.random.RandomState
) -> list[Tensor]:
    models = [
        part[torch.from_numpy(np.resize(rng.permutation(len(part)), wanted))]
        for part in parts
        for wanted in [int(np.ceil(len(part) * links.negatives))]
    ]
    side = two_sides(corpus) if links.sides else None
    others = sample_non_edges(corpus, pairs[:, torch.cat(models)], rng, side)
    return list(others.split(list(map(len, models)), 1))


def _label(
    pairs: Tensor, parts: list[Tensor], others: list[Tensor], rng: np.random.RandomState
) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor, Tensor]]:
    """Adds the non-edges to each part. Returns the labelled pairs, and the rows of each part."""
    chosen, labels = [], []
    for name, part, absent in zip(PARTS, parts, others, strict=True):
        absent = absent[:, absent[0] >= 0]
        if absent.size(1) == 0 and (len(part) or name != "test"):
            raise InputError(f"The graph has too few edges or non-edges for a {name} part.")
        chosen += [pairs[:, part], absent]
        labels.append(torch.cat([torch.ones_like(part), torch.zeros_like(absent[0])]))
    # Edges are listed lower id first. Unless non-edges look the same, the order is a leak.
    index = torch.cat(chosen, dim=1)
    index = index.where(torch.from_numpy(rng.rand(index.size(1)) < 0.5), index.flip(0))
    train, val, test = torch.arange(index.size(1)).split(list(map(len, labels)))
    return {"edge_label_index": index, "edge_label": torch.cat(labels)}, (train, val, test)


def _codes(edge_index: Tensor, num_nodes: int) -> Tensor:
    return edge_index.amin(0) * num_nodes + edge_index.amax(0)


def _pairs(codes: Tensor, num_nodes: int) -> Tensor:
    return torch.stack([codes // num_nodes, codes % num_nodes])
