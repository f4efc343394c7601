import math

import networkx as nx
import pytest
import torch
from scipy.stats import entropy
from torch.nn.functional import cross_entropy
from torch_geometric.utils import from_networkx

from graphgym_ext.errors import InputError
from graphgym_ext.nn import agmixup
from graphgym_ext.nn.agmixup import Subgraphs, mixing_ratio, mixup_loss
from graphgym_ext.nn.node_models import GCN, Layers
from graphgym_ext.ops.features import SparseFeatures

GRAPH = nx.disjoint_union(nx.gnm_random_graph(30, 40, seed=1), nx.empty_graph(1))
EDGES = {"edge_index": from_networkx(GRAPH).edge_index}
CENTRES = torch.tensor([3, 7, 8, 21, 30])  # The last is isolated.
PARTNER = torch.tensor([2, 4, 1, 3, 0])  # One is its own partner.


def features():
    torch.manual_seed(0)
    return torch.rand(len(GRAPH), 80) * (torch.rand(len(GRAPH), 80) < 0.1)


def mixed_pair(x, first, second, ratio):
    """Two ego graphs with merged centres, built with networkx. The merged node comes first."""
    pair = nx.union(*(nx.ego_graph(GRAPH, c, 2) for c in (first, second)), rename=("a", "b"))
    pair = nx.contracted_nodes(pair, f"a{first}", f"b{second}")
    nodes = sorted(pair, key=lambda node: node != f"a{first}")
    rows = x[[int(node[1:]) for node in nodes]]
    rows[0] = ratio * x[first] + (1 - ratio) * x[second]
    return rows, torch.tensor(nx.to_numpy_array(pair, nodes)).nonzero().T


@pytest.mark.parametrize("wrap", [torch.clone, SparseFeatures.if_faster])
def test_a_model_sees_each_pair_as_if_alone(wrap):
    x, ratio = features(), torch.rand(5)
    model = GCN(Layers(80, 8, 3)).eval()
    subgraphs = Subgraphs(CENTRES, wrap(x), EDGES, hops=2)
    mixed = subgraphs.mix_features(wrap(x), PARTNER, ratio)
    pairs = [
        mixed_pair(x, *args)
        for args in zip(CENTRES.tolist(), CENTRES[PARTNER].tolist(), ratio, strict=True)
    ]
    assert type(mixed) is type(wrap(x)) and len(mixed) == sum(len(rows) for rows, _ in pairs)
    ours = model(mixed, subgraphs.mix_edges(PARTNER)["edge_index"])[:5]
    theirs = torch.stack([model(*pair)[0] for pair in pairs])
    torch.testing.assert_close(ours, theirs)
    weights = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(o.square().sum(), weights) for o in (ours, theirs))
    )


def test_means_cover_each_neighbourhood():
    x = features()
    expected = [x[list(nx.ego_graph(GRAPH, centre, 2))].mean(0) for centre in CENTRES.tolist()]
    torch.testing.assert_close(Subgraphs(CENTRES, x, EDGES, 2).mean @ x, torch.stack(expected))


def test_ratio_follows_the_formula():
    torch.manual_seed(0)
    e, p = 0.3 * torch.randn(5, 4), torch.randn(5, 3).softmax(1)
    p[0] = torch.tensor([1.0, 0, 0])
    for (i, j), ratio in zip(enumerate(PARTNER), mixing_ratio(e, p, PARTNER, 0.7, 3), strict=True):
        doubt = (entropy(p[i], base=2) - entropy(p[j], base=2)) / math.log(3)
        expected = 0.5 * math.exp(-3 * math.dist(e[i], e[j]) ** 2) + 0.7 * doubt
        assert ratio.item() == pytest.approx(min(max(expected, 0), 1), abs=1e-6)


def test_each_pair_is_weighted_by_its_own_ratio():
    logits, y, ratio = torch.randn(5, 3), torch.tensor([0, 1, 2, 0, 1]), torch.rand(5)
    soft = ratio[:, None] * torch.eye(3)[y] + (1 - ratio[:, None]) * torch.eye(3)[y[PARTNER]]
    torch.testing.assert_close(mixup_loss(logits, y, PARTNER, ratio), cross_entropy(logits, soft))


def test_neighbourhoods_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(agmixup, "MAX_EDGES", 10)
    with pytest.raises(InputError, match="limit of 10 edges"):
        Subgraphs(CENTRES, features(), EDGES, 2)
