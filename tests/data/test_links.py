import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from graphgym_ext.data.links import LinkRule, split_links
from graphgym_ext.data.splits import SplitRule
from graphgym_ext.errors import InputError


def random_graph(seed):
    """Has self-loops, repeats, and edges with and without their reverse."""
    edge_index = torch.randint(25, (2, 70), generator=torch.Generator().manual_seed(seed))
    return Data(edge_index=edge_index, edge_attr=edge_index.sum(0, keepdim=True).T, num_nodes=25)


def pairs(edge_index):
    return {frozenset(pair) for pair in edge_index.T.tolist()}


@given(st.integers(0, 99), st.sampled_from([1, 4]), st.booleans(), st.booleans())
def test_no_held_out_edge_carries_a_message(corpus_of, seed, graphs, disjoint, inductive):
    corpus = corpus_of([random_graph(seed + i) for i in range(graphs)], "link_pred")
    rule = SplitRule(transductive=not inductive or graphs == 1)
    visible, split = split_links(corpus, rule, LinkRule(2, disjoint), seed, 0)
    index, label = split.attrs["edge_label_index"], split.attrs["edge_label"]
    edges, messages = pairs(corpus.data.edge_index), pairs(visible.data.edge_index)

    assert len(pairs(index)) == index.size(1) == 3 * label.sum()
    assert pairs(index[:, label == 1]) | messages == edges
    assert not pairs(index[:, label == 0]) & edges
    assert torch.equal(*corpus.batch[index]) and (index[0] != index[1]).all()
    for rows in (split.val, split.test, *[split.train] * disjoint):
        assert not pairs(index[:, rows]) & messages
    assert torch.equal(visible.data.edge_attr[:, 0], (visible.data.edge_index % 25).sum(0))
    degree = visible.data.edge_index[1].bincount(minlength=corpus.num_nodes)
    assert torch.equal(visible.data.x.argmax(1), degree)


def test_the_order_within_a_pair_says_nothing(corpus_of):
    corpus = corpus_of([random_graph(seed) for seed in range(20)], "link_pred")
    attrs = split_links(corpus, SplitRule(), LinkRule(), 0, 0)[1].attrs
    source, target = attrs["edge_label_index"]
    assert ((source < target) == attrs["edge_label"]).float().mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("task", "messages"), [("link_pred", 1), ("edge", 4)])
def test_a_loaders_own_pairs(corpus_of, task, messages):
    edges = torch.tensor([[0, 1, 2, 3], [1, 2, 1, 4]])
    own = {}
    for part, pair in {"train": [0, 1], "val": [1, 2], "test": [4, 3]}.items():
        own[f"{part}_edge_index"] = torch.tensor([pair, [pair[0], 5]]).T
        own[f"{part}_edge_label"] = torch.tensor([1.0, 0.0])
    corpus = corpus_of(task=task, x=torch.eye(6), edge_index=edges, **own)
    visible, split = split_links(corpus, SplitRule(), LinkRule(hide=task == "link_pred"), 0, 0)
    assert split.test.tolist() == [4, 5] and visible.data.num_edges == messages


@pytest.mark.parametrize("edges", [torch.combinations(torch.arange(6)).T, torch.zeros(2, 1).long()])
def test_a_full_or_empty_graph_is_refused(corpus_of, edges):
    corpus = corpus_of(task="link_pred", x=torch.eye(6), edge_index=edges)
    with pytest.raises(InputError, match=r"too few edges or non-edges|no labelled item"):
        split_links(corpus, SplitRule(), LinkRule(), 0, 0)
