"""DCCConv and SinkhornPooling, which share their high level and so their reference."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.nn import DenseGCNConv, GCNConv, GINConv, GINEConv
from torch_geometric.utils import erdos_renyi_graph, to_dense_adj

from graphgym_ext.nn import DCCConv, SinkhornPooling

VARIANTS = [
    {},
    {"aggregate": "mean"},
    {"assignment": "softmax"},
    {"assignment": "dmon"},
    {"assignment": "mincut"},
    {"interaction": "adjacency"},
]


@pytest.fixture
def graphs():
    torch.manual_seed(0)
    edges = {n: erdos_renyi_graph(n, 0.2, directed=True) for n in (33, 1, 3, 16)}
    return [Data(torch.randn(n, 8, dtype=torch.float64), index) for n, index in edges.items()]


def dcc(**options):
    return DCCConv(8, GINConv(torch.nn.Linear(8, 8)), 5, heads=2, **options)


def reference_units(encoder, graph):
    """One graph's S and Z, with torch's and PyG's own blocks on the encoder's weights."""
    x, block = graph.x, encoder.block
    h = F.normalize(x) @ F.normalize(encoder.prototypes).T / 0.1
    for _ in range(3 if encoder.assignment == "sinkhorn" else 0):
        h = h - h.logsumexp(1, keepdim=True)
        h = h + 0.3 * (math.log(len(x) / 5) - h.logsumexp(0))
    s = h.softmax(1)
    z = s.T @ x / (s.sum(0)[:, None] + 1e-6 if encoder.aggregate == "mean" else 1)
    z = z @ encoder.lin.weight.T
    if encoder.interaction == "adjacency":
        incoming = to_dense_adj(graph.edge_index, max_num_nodes=len(x))[0].T.double()
        weights = {"lin.weight": block.lin.weight, "bias": block.lin.bias}
        args = (z, s.T @ incoming @ s + torch.eye(5), None, False)
        return s, torch.func.functional_call(DenseGCNConv(8, 8), weights, args)[0].relu()
    names = {
        "lin_qkv.": "self_attn.in_proj_",
        "lin_out.": "self_attn.out_proj.",
        "lin1.": "linear1.",
        "lin2.": "linear2.",
        "norm1.": "norm1.",
        "norm2.": "norm2.",
    }
    weights = {
        theirs + kind: block.get_parameter(ours + kind)
        for ours, theirs in names.items()
        for kind in ("weight", "bias")
    }
    return s, torch.func.functional_call(torch.nn.TransformerEncoderLayer(8, 2, 16, 0), weights, z)


def assert_same_with_gradients(found, expected, module, graphs):
    torch.testing.assert_close(found, expected)
    inputs, weight = [*module.parameters(), *(g.x for g in graphs)], torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, weight) for y in (found, expected)))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_batch_matches_the_equations_on_each_graph_alone(graphs, options):
    layer, expected = dcc(**options).double(), []
    for graph in graphs:
        graph.x.requires_grad_()
        s, z = reference_units(layer.fusion.encoder, graph)
        local = layer.conv(graph.x, graph.edge_index)
        gate = layer.fusion.gate(torch.cat([local, s @ z], 1)).sigmoid()
        expected.append(gate * (s @ z) + (1 - gate) * local)
    batch = Batch.from_data_list(graphs)
    found = layer(batch.x, batch.edge_index, batch.batch)
    assert_same_with_gradients(found, torch.cat(expected), layer, graphs)


def test_pooler_matches_the_equations_on_each_graph_alone(graphs):
    pool = SinkhornPooling(8, 5, heads=2).double()
    units = [
        reference_units(pool.encoder, g.apply(torch.Tensor.requires_grad_, "x")) for g in graphs
    ]
    batch = Batch.from_data_list(graphs)
    expected = torch.stack([s.sum(0) @ z for s, z in units])
    assert_same_with_gradients(pool(batch.x, batch.batch), expected, pool, graphs)

    coarse = pool.coarsen(batch.x, batch.edge_index, batch.batch)
    s, z = units[0]
    torch.testing.assert_close(coarse.assignment[:33], s)
    torch.testing.assert_close(coarse.x[0], z)
    adj = to_dense_adj(graphs[0].edge_index, max_num_nodes=33)[0].double()
    torch.testing.assert_close(coarse.adj[0], s.T @ adj @ s)


def test_outputs_depend_on_neither_batch_mates_nor_node_order(graphs):
    layer, pool = dcc().double().eval(), SinkhornPooling(8).double().eval()
    batch = Batch.from_data_list(graphs)
    order = torch.randperm(batch.num_nodes)
    x, edge_index, vector = batch.x[order], order.argsort()[batch.edge_index], batch.batch[order]
    alone = torch.cat([layer(g.x, g.edge_index) for g in graphs])
    torch.testing.assert_close(layer(x, edge_index, vector), alone[order])
    torch.testing.assert_close(pool(x, vector), torch.cat([pool(g.x) for g in graphs]))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_finite_on_zero_rows_tiny_and_empty_graphs_at_a_low_temperature(graphs, options):
    layer, pool = dcc(temperature=0.01, **options), SinkhornPooling(8, temperature=0.01)
    batch = Batch.from_data_list(graphs)
    x = batch.x.float().index_fill(0, torch.tensor([0, 34, 35, 36]), 0).requires_grad_()
    out, details = layer(x, batch.edge_index, batch.batch, num_graphs=6, return_details=True)
    total = out.square().sum() + details.loss + pool(x, batch.batch, 6).square().sum()
    grads = torch.autograd.grad(total, [x, *layer.parameters(), *pool.parameters()])
    assert all(value.isfinite().all() for value in (total, *grads))
    torch.testing.assert_close(details.assignment.sum(1), torch.ones(len(x)))
    torch.testing.assert_close(details.mass.sum(1), torch.tensor([33.0, 1, 3, 16, 0, 0]))
    assert details.loss.requires_grad == (options.get("assignment") in ("dmon", "mincut"))


def test_without_a_high_level_it_is_the_convolution(graphs):
    conv = GINEConv(torch.nn.Linear(8, 8)).double()
    layer, graph = DCCConv(8, conv, interaction="none"), graphs[0]
    edge_attr = torch.randn(graph.num_edges, 8, dtype=torch.float64)
    expected = conv(graph.x, graph.edge_index, edge_attr)
    assert torch.equal(layer(graph.x, graph.edge_index, edge_attr=edge_attr), expected)
    assert len(list(layer.parameters())) == 2


def test_autocast_leaves_the_assignment_in_float32(graphs):
    layer, pool, batch = dcc(), SinkhornPooling(8), Batch.from_data_list(graphs)
    args = (batch.x.float(), batch.edge_index, batch.batch)
    exact, expected = layer(*args, return_details=True)
    with torch.autocast("cpu"):
        out, details = layer(*args, return_details=True)
        pooled = pool(out, batch.batch)
    pooled.square().sum().backward()
    assert torch.equal(details.assignment, expected.assignment)
    assert torch.equal(pooled, pool(out.float(), batch.batch))
    torch.testing.assert_close(out.float(), exact, atol=0.1, rtol=0.05)
    assert layer.fusion.encoder.prototypes.grad.isfinite().all()


def test_compiles_to_one_graph_that_serves_other_sizes(graphs):
    layer, pool = dcc().double(), SinkhornPooling(8).double()

    def model(x, edge_index, batch, size):
        return pool(layer(x, edge_index, batch, num_graphs=size), batch, size)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    for some in (graphs, graphs[1:]):
        batch = Batch.from_data_list(some)
        args = (batch.x, batch.edge_index, batch.batch, len(some))
        torch.testing.assert_close(compiled(*args), model(*args))


def test_reset_draws_new_orthogonal_prototypes():
    layer = DCCConv(32, GCNConv(32, 32))
    before = copy.deepcopy(layer)
    layer.reset_parameters()
    for (name, new), old in zip(layer.named_parameters(), before.parameters(), strict=True):
        assert new.dim() == 1 or not torch.equal(new, old), name
    prototypes = layer.fusion.encoder.prototypes
    torch.testing.assert_close(prototypes @ prototypes.T, torch.eye(16))
    assert repr(layer) == "DCCConv(32, conv=GCNConv(32, 32), num_prototypes=16)"


@pytest.mark.parametrize(
    "options",
    [{"heads": 3}, {"temperature": 0}, {"aggregate": "max"}, {"interaction": "atention"}],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DCCConv(8, GCNConv(8, 8), **options)
