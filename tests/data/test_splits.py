from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold
from torch_geometric.data import Data

import graphgym_ext.components  # noqa: F401  Registers the ledf split mode.
from graphgym_ext.data.splits import PROTOCOLS, SplitRule, make_split
from graphgym_ext.errors import InputError

LEDF_SIZES = {name: sizes for name, sizes in PROTOCOLS["ledf"].items() if sizes}

class_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=5).map(lambda sizes: [30, *sizes])


@pytest.fixture(scope="module")
def labelled(corpus_of):
    def labelled(sizes, missing=0, **masks):
        y = torch.cat([torch.full((missing,), -1), torch.repeat_interleave(torch.tensor(sizes))])
        return corpus_of(x=torch.ones(len(y), 1), y=y, **masks)

    return labelled


def lists(split):
    return [split.train.tolist(), split.val.tolist(), split.test.tolist()]


@given(class_sizes, st.integers(0, 9), st.sampled_from([(0.8, 0.1, 0.1), (0.5, 0.2, 0.3)]))
def test_random_splits_are_disjoint_complete_and_stratified(labelled, sizes, seed, ratios):
    corpus = labelled(sizes, missing=3)
    split = make_split(corpus, SplitRule(ratios=ratios), seed, 0)
    assert sorted(i for part in lists(split) for i in part) == list(range(3, 3 + sum(sizes)))
    for part, share in zip(lists(split), ratios, strict=True):
        counts = corpus.data.y[part].bincount(minlength=len(sizes))
        assert abs(len(part) - share * sum(sizes)) <= 1
        assert (counts - torch.tensor(sizes) * len(part) / sum(sizes)).abs().max() < 2


@given(class_sizes, st.integers(3, 10), st.sampled_from(["cv-kfold", "cv-stratifiedkfold"]))
def test_every_k_runs_test_each_item_once(labelled, sizes, k, mode):
    corpus, rule = labelled(sizes, missing=2), SplitRule(f"{mode}-{k}")
    splits = [lists(make_split(corpus, rule, 5, repeat)) for repeat in range(2 * k)]
    items = list(range(2, 2 + sum(sizes)))
    for runs in (splits[:k], splits[k:]):
        assert sorted(i for run in runs for i in run[2]) == items
        for fold, (train, val, test) in enumerate(runs):
            assert sorted(train + val + test) == items
            assert val == runs[(fold + 1) % k][2]
    assert splits[:k] != splits[k:]


def test_folds_are_graphgps_own_whatever_the_seed(labelled):
    corpus = labelled([20, 30])
    folds = StratifiedKFold(5, shuffle=True, random_state=124).split(corpus.data.y, corpus.data.y)
    split = make_split(corpus, SplitRule("cv-stratifiedkfold-5"), 99, 7)
    assert split.test.tolist() == list(folds)[2][1].tolist()
    assert (split.index, split.scheme) == (7, "kfold")


def test_repeats_differ_unless_the_index_is_set(labelled):
    corpus = labelled([20, 30])
    free = [lists(make_split(corpus, SplitRule(), 0, repeat)) for repeat in range(3)]
    pinned = [lists(make_split(corpus, SplitRule(index=1), 0, repeat)) for repeat in range(3)]
    assert free[0] != free[1] != free[2] and pinned == [free[1]] * 3


def test_own_splits_cycle_and_yield_to_another_mode(labelled):
    part = (torch.arange(9)[:, None] + torch.arange(2)) % 3
    masks = {f"{name}_mask": part == i for i, name in enumerate(["train", "val", "test"])}
    corpus = labelled([4, 4], missing=1, **masks)
    splits = [make_split(corpus, SplitRule(), 0, repeat) for repeat in range(3)]
    assert [split.index for split in splits] == [0, 1, 0]
    assert lists(splits[0]) == [[3, 6], [1, 4, 7], [2, 5, 8]]
    assert make_split(corpus, SplitRule("random"), 0, 0).scheme == "resampled"
    with pytest.raises(InputError, match="has 2 split"):
        make_split(corpus, SplitRule(index=2), 0, 0)


def test_validation_comes_from_train_when_a_dataset_has_none(labelled):
    train = torch.arange(30) < 20
    split = make_split(labelled([15, 15], train_mask=train, test_mask=~train), SplitRule(), 0, 0)
    assert sorted(split.train.tolist() + split.val.tolist()) == list(range(20))
    assert len(split.val) == 2 and split.test.tolist() == list(range(20, 30))


def test_per_class_two_way_and_unshuffled(labelled):
    corpus = labelled([30, 40, 2])
    rule = SplitRule("per-class", train_per_class=5, val_size=10, test_size=0)
    split = make_split(corpus, rule, 0, 0)
    assert corpus.data.y[split.train].bincount().tolist() == [5, 5, 2]
    assert list(map(len, lists(split))) == [12, 10, 50]
    assert list(map(len, lists(make_split(corpus, SplitRule(ratios=(0.75, 0.25)), 0, 0)))) == [
        54,
        18,
        0,
    ]
    assert make_split(corpus, SplitRule(shuffle=False), 0, 3).test.tolist() == list(range(65, 72))
    with pytest.raises(InputError, match="val_size"):
        make_split(corpus, SplitRule("per-class"), 0, 0)


@pytest.mark.parametrize("name", LEDF_SIZES)
def test_the_papers_sizes(labelled, name):
    total = sum(LEDF_SIZES[name]) + 2
    corpus = replace(labelled([1, total // 3, total - 1 - total // 3]), name=name)
    parts = lists(make_split(corpus, SplitRule("ledf"), 0, 0))
    assert tuple(map(len, parts)) == LEDF_SIZES[name]
    assert len({i for part in parts for i in part}) == sum(LEDF_SIZES[name])


def test_inductive_node_splits_keep_graphs_apart(corpus_of):
    corpus = corpus_of([Data(x=torch.ones(4, 1), y=torch.arange(4) % 2) for _ in range(10)])
    parts = lists(make_split(corpus, SplitRule(transductive=False), 0, 0))
    assert [len({node // 4 for node in part}) for part in parts] == [8, 1, 1]
    assert list(map(len, parts)) == [32, 4, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "randm"}, "Did you mean random"),
        ({"mode": "cv-kfold-2"}, "3 or more"),
        ({"mode": "cv-kfold-5", "index": 5}, "below 5"),
        ({"ratios": (80, 10, 10)}, "at most 1"),
        ({"ratios": (0.9, 0.0, 0.1)}, "positive"),
        ({"mode": "cv-kfold-9"}, "Too few"),
        ({"mode": "ledf"}, "no sizes"),
        ({}, "train part of split 0"),
    ],
)
def test_impossible_splits_are_refused(labelled, settings, message):
    with pytest.raises(InputError, match=message):
        make_split(labelled([1, 1]), SplitRule(**settings), 0, 0)
