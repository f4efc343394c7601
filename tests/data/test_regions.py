import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.regions import regions


def divide(edge_index, count):
    return regions(Corpus(Data(edge_index=edge_index), {"x": torch.tensor([0, count])}))


def test_small_components_are_regions():
    nodes = torch.arange(400)
    assert divide(torch.stack([nodes, nodes ^ 1]), 400).tolist() == (nodes // 2).tolist()


def test_a_path_falls_into_stretches():
    nodes = torch.arange(3199)
    found = divide(torch.stack([nodes, nodes + 1]), 3200)
    assert 200 <= len(found.unique()) < 220 and (found.diff() != 0).sum() < 240


def test_a_hub_does_not_swallow_the_graph():
    nodes = torch.arange(2000)
    assert divide(torch.stack([nodes * 0, nodes]), 2000).bincount().max() == 48


@given(st.integers(0, 99), st.integers(1, 900), st.integers(0, 2000))
def test_loops_and_repeats_of_edges_do_not_matter(seed, count, edges):
    edge_index = torch.from_numpy(np.random.default_rng(seed).integers(count, size=(2, edges)))
    found = divide(edge_index, count)
    loops = torch.arange(count).expand(2, -1)
    again = divide(torch.cat([loops, edge_index, edge_index], 1), count)
    assert found.equal(again) and found.bincount().max() <= 3 * max(1, count // 100)
