"""Fast and mended modules against GraphGym's own."""

import pytest
import torch
from torch_geometric.graphgym.models.gnn import GNN
from torch_geometric.graphgym.models.layer import GATConv

from graphgym_ext.compat import fast_layers
from graphgym_ext.config.tree import activate
from graphgym_ext.runner import cohorts
from graphgym_ext.runner.models import build_model
from graphgym_ext.runner.runs import count_params
from graphgym_ext.train.forward import copied, make_batch

CASES = [
    *({"gnn__layer_type": name} for name in ("gcnconv", "sageconv", "ginconv", "gatconv")),
    {"gnn__agg": "add", "gnn__normalize_adj": True, "gnn__stage_type": "skipconcat"},
    {"gnn__agg": "mean", "gnn__self_msg": "add", "model__graph_pooling": "mean"},
    {"gnn__agg": "max", "gnn__self_msg": "none", "model__graph_pooling": "max"},
    {"gnn__agg": "min", "gnn__stage_type": "skipsum", "gnn__layers_pre_mp": 1},
    {"gnn__layer_type": "sageconv", "gnn__batchnorm": False, "gnn__l2norm": False},
]


def batch_of(spec):
    activate(spec.config)
    corpus, split = cohorts.load_data(spec.config)
    return corpus, cohorts.device_data(corpus, torch.device("cpu")).sample(split, 20)


def assert_same_function(fast, stock, attributes):
    seen = []
    for model, inputs in ((fast, attributes), (stock, copied(attributes))):
        pred = model(make_batch(inputs))[0]
        names, params = zip(*model.named_parameters(), strict=True)
        grads = torch.autograd.grad(pred.sin().sum(), params)
        seen.append({"pred": pred, **dict(zip(names, grads, strict=True))})
    torch.testing.assert_close(*seen, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("data", ["nodes", "graphs"])
@pytest.mark.parametrize("keys", CASES, ids=lambda keys: "-".join(map(str, keys.values())))
def test_outputs_and_gradients_equal_stock(data, keys, specs, float64):
    if data == "nodes":
        keys = {key: value for key, value in keys.items() if "pooling" not in key}
    corpus, attributes = batch_of(specs(data, gnn__act="elu", **keys)[0])
    fast, stock = build_model(corpus, 0), GNN(corpus.dim_in, corpus.dim_out)
    stock.load_state_dict(fast.state_dict())
    assert type(fast.mp.layer0.layer).__module__ == fast_layers.__name__
    assert_same_function(fast, stock, attributes)


def test_attention_heads_are_honoured(specs, float64):
    corpus, attributes = batch_of(specs("nodes", gnn__layer_type="gatconv", gnn__att_heads=4)[0])
    fast, slow = build_model(corpus, 0), build_model(corpus, 0)
    for block in slow.mp.children():
        assert block.layer.model.heads == 4
        block.layer.__class__ = GATConv
    assert_same_function(fast, slow, attributes)


def test_hidden_head_layers_follow_the_config(specs):
    keys = {"gnn__act": "elu", "gnn__dropout": 0.25, "gnn__l2norm": False}
    corpus, _ = batch_of(specs("graphs", gnn__layers_post_mp=3, **keys)[0])
    hidden = list(build_model(corpus, 0).post_mp.layer_post_mp.model[0].children())
    parts = [[type(part).__name__ for part in layer.post_layer] for layer in hidden]
    assert parts == [["BatchNorm1d", "SeededDropout", "ELU"]] * 2
    assert not any(layer.has_l2norm for layer in hidden)


def test_the_edge_encoders_norm_acts_on_edges(specs):
    keys = {"dataset__edge_encoder": True, "dataset__edge_encoder_name": "LinearEdge"}
    corpus, attributes = batch_of(specs("graphs", gnn__layer_type="gineconv", **keys)[0])
    batch = build_model(corpus, 0).encoder(make_batch(attributes))
    assert batch.x is attributes["x"]
    torch.testing.assert_close(
        batch.edge_attr.std(0, correction=0), torch.ones(8), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("keys", [{"gnn__stage_type": "skipsum"}, {"gnn__layers_mp": 0}])
def test_designs_that_crash_stock_on_raw_features_train(keys, train):
    [result] = train("nodes", **keys)
    assert result.record.status == "ok", result.record.error
    assert result.stats["train"][-1]["loss"] < result.stats["train"][0]["loss"]


def test_the_integer_encoder_learns_its_size_from_the_data(train):
    keys = {"dataset__node_encoder": True, "dataset__node_encoder_name": "Integer"}
    [result] = train("nodes", dataset__format="PyG", dataset__name="Karate", **keys)
    assert result.record.status == "ok", result.record.error


def test_parameters_are_counted_at_the_real_widths(specs):
    assert count_params(specs("nodes", gnn__layers_mp=0)[0].config) == 70 * 3 + 3
