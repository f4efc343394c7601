"""Link prediction: labelled pairs, and a message graph that gives none of the answers away."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from graphgym_ext.data.convert import degree_features
from graphgym_ext.data.corpus import PARTS, Corpus, edge_keys
from graphgym_ext.data.splits import Split, SplitRule, split_graphs, split_items, uses_own
from graphgym_ext.errors import InputError

_ROUNDS = 64


@dataclass(frozen=True)
class LinkRule:
    """``negatives`` is the number of non-edges for each edge. Under ``disjoint``, a share
    ``message_ratio`` of the training edges carries messages, and only the rest are predicted.
    ``hide`` takes a dataset's own validation and test pairs out of its graph."""

    negatives: float = 1.0
    disjoint: bool = False
    message_ratio: float = 0.8
    hide: bool = True


def split_links(
    corpus: Corpus, rule: SplitRule, links: LinkRule, seed: int, repeat: int
) -> tuple[Corpus, Split]:
    """Returns the graph that the model may see, and a split of labelled pairs."""
    data = corpus.data
    # An edge, its reverse and their repeats are one pair, and are held out together.
    codes = _codes(data.edge_index, corpus.num_nodes)
    if "edge_label" in data and "edge_label_index" in data:
        split = split_items(corpus, data.edge_label, rule, seed, repeat)
        attrs = {"edge_label_index": data.edge_label_index, "edge_label": data.edge_label}
        # OGB splits by time, so a pair that is held out may rightly have met before.
        if links.hide and not (corpus.name.startswith("ogbl") and uses_own(corpus, rule)):
            held_out = data.edge_label_index[:, torch.cat([split.val, split.test])]
            corpus = keep_edges(corpus, ~torch.isin(codes, _codes(held_out, corpus.num_nodes)))
        return corpus, replace(split, attrs=attrs)

    pairs = _pairs(codes.unique(), corpus.num_nodes)
    pairs = pairs[:, pairs[0] != pairs[1]]
    graph = corpus.batch[pairs[0]]
    if rule.transductive:
        split = split_items(corpus, torch.zeros(len(graph), 1), rule, seed, repeat)
        parts = [getattr(split, part) for part in PARTS]
    else:
        split = split_graphs(corpus, rule, seed, repeat)
        parts = [torch.isin(graph, getattr(split, part)).nonzero()[:, 0] for part in PARTS]

    rng = np.random.RandomState([seed % 2**32, split.index])
    messages = [parts[0]] if not links.disjoint else []
    for place in range(3):
        if links.disjoint if place == 0 else not rule.transductive:
            shuffled = parts[place][rng.permutation(len(parts[place]))]
            kept = min(int(len(shuffled) * links.message_ratio), max(0, len(shuffled) - 1))
            messages.append(shuffled[:kept])
            parts[place] = shuffled[kept:]

    attrs, rows = _label(corpus, pairs, parts, links.negatives, rng)
    visible = _codes(pairs[:, torch.cat(messages)], corpus.num_nodes)
    keep = torch.isin(codes, visible) | (data.edge_index[0] == data.edge_index[1])
    return keep_edges(corpus, keep), Split(*rows, split.index, split.scheme, attrs)


def keep_edges(corpus: Corpus, keep: Tensor) -> Corpus:
    """Returns the corpus with only these edges, and no trace of the others in its features."""
    values = {key: corpus.data[key][keep] for key in edge_keys(corpus.data)}
    values["edge_index"] = corpus.data.edge_index[:, keep]
    if corpus.degree_features:
        values["x"] = degree_features(values["edge_index"], corpus.num_nodes, corpus.dim_in)
    return corpus.with_values(**values)


def sample_non_edges(corpus: Corpus, graphs: Tensor, rng: np.random.RandomState) -> Tensor:
    """Draws a new, unjoined pair in each of ``graphs``. Gives -1 where a graph has run out."""
    start, size = corpus.slices["x"][graphs], corpus.slices["x"].diff()[graphs]
    taken = _codes(corpus.data.edge_index, corpus.num_nodes).unique()
    result, wanted = torch.full((2, len(graphs)), -1), torch.arange(len(graphs))
    for _ in range(_ROUNDS):
        if len(wanted) == 0:
            break
        draw = start[wanted] + torch.from_numpy(rng.randint(size[wanted], size=(2, len(wanted))))
        codes = _codes(draw, corpus.num_nodes)
        fresh = torch.zeros(len(codes), dtype=torch.bool)
        fresh[np.unique(codes.numpy(), return_index=True)[1]] = True
        fresh &= (draw[0] != draw[1]) & ~torch.isin(codes, taken)
        result[:, wanted[fresh]] = draw[:, fresh]
        taken, wanted = torch.cat([taken, codes[fresh]]), wanted[~fresh]
    return result


def _label(
    corpus: Corpus, pairs: Tensor, parts: list[Tensor], ratio: float, rng: np.random.RandomState
) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor, Tensor]]:
    """Adds non-edges to each part. Returns the labelled pairs, and the rows of each part."""
    models = [
        part[np.resize(rng.permutation(len(part)), int(np.ceil(len(part) * ratio)))]
        for part in parts
    ]
    others = sample_non_edges(corpus, corpus.batch[pairs[0, torch.cat(models)]], rng)
    chosen, labels = [], []
    for name, part, absent in zip(
        PARTS, parts, others.split(list(map(len, models)), 1), strict=True
    ):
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
