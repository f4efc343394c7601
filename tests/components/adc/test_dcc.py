import pytest
import torch

from graphgym_ext.config.template import resolve
from graphgym_ext.errors import InputError
from graphgym_ext.nn import DCCConv
from graphgym_ext.train.forward import Channel

BARE = {"gnn.batchnorm": False, "gnn.l2norm": False}


@pytest.mark.parametrize("stage", ["stack", "skipsum", "skipconcat", "virtualnode"])
@pytest.mark.parametrize("conv", ["gcnconv", "sageconv", "gatconv", "generalconv", "gineconv"])
def test_any_convolution_in_any_stage(build, batch, stage, conv):
    keys = {"gnn.layer_type": "dccconv", "gnn.stage_type": stage, "dcc.conv": conv}
    model = build({**keys, "gnn.layers_pre_mp": int(stage == "skipsum"), "dataset.edge_dim": 2})
    model(batch)[0].square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_layer_is_dccconv_with_the_configured_options(build, batch):
    options = {"temperature": 0.05, "iterations": 2, "tau": 0.8, "heads": 2, "aggregate": "mean"}
    keys = {f"dcc.{name}": value for name, value in options.items()}
    layer = build({"gnn.layer_type": "dccconv", "dcc.prototypes": 3, **keys}).mp.layer0.layer
    plain = DCCConv(8, layer.conv.model, 3, **options)
    plain.fusion.load_state_dict(layer.fusion.state_dict())
    expected = plain(layer.project(batch.x), batch.edge_index, batch.batch)
    torch.testing.assert_close(layer(batch).x, expected)


def test_stage_follows_the_architecture(build, batch):
    stage = build({"gnn.stage_type": "adc", "gnn.layers_mp": 3, **BARE}).mp
    kinds = [type(layer.layer).__name__ for layer in stage.layers]
    assert kinds == ["GINConv", "DCCLayer", "GINConv", "DCCLayer"]

    x = stage.embedding(batch.x)
    for depth, layer in enumerate(stage.layers):
        h = layer.layer(batch.clone().update({"x": x})).x.relu()
        if depth % 2:
            se = stage.excitations[depth // 2]
            mean = torch.stack([h[batch.batch == graph].mean(0) for graph in batch.batch])
            h = h * se.lin2(se.lin1(mean).relu()).sigmoid()
        x = x + h
    torch.testing.assert_close(stage(batch).x, x)


def test_init_weights_spares_our_initialisation(build):
    model = build({"gnn.stage_type": "adc", "model.graph_pooling": "sinkhorn", "dcc.prototypes": 4})
    assert not any(isinstance(module, torch.nn.Linear) for module in model.modules())
    prototypes = [p for name, p in model.named_parameters() if name.endswith("prototypes")]
    assert len(prototypes) == 2
    for p in prototypes:
        torch.testing.assert_close(p @ p.T, torch.eye(4))


def test_node_tasks_average_and_need_no_batch_vector(build, batch):
    model = build({"dataset.name": "Digits", "gnn.stage_type": "adc"})
    assert model.mp.layers[1].layer.fusion.encoder.aggregate == "mean"
    assert model(batch.get_example(0))[0].shape == (19, 3)


@pytest.mark.parametrize("assignment", ["dmon", "mincut"])
def test_auxiliary_loss_has_one_gradient_under_either_loop(build, batch, assignment):
    def gradient(weight, channel):
        keys = {"gnn.stage_type": "adc", "dcc.assignment": assignment, "dcc.aux_weight": weight}
        model, data = build(keys), batch.clone()
        if channel:
            data.channel = channel
        loss = model(data)[0].square().mean()
        sum([loss, *(extra.mean() for extra in (channel.losses if channel else []))]).backward()
        return model.mp.layers[1].layer.fusion.encoder.prototypes.grad

    without, stock, doubled = (gradient(weight, None) for weight in (0.0, 1.0, 2.0))
    torch.testing.assert_close(stock, gradient(1.0, Channel()))
    torch.testing.assert_close(doubled - without, 2 * (stock - without))
    assert (stock - without).norm() > 0.01


def test_each_layer_logs_its_diagnostics(build, batch):
    batch.channel = Channel()
    build({"gnn.stage_type": "adc", "gnn.layers_mp": 4})(batch)
    logs = batch.channel.logs
    assert set(logs) == {f"dcc{i}_{n}" for i in (1, 2) for n in ("empty", "entropy", "max_mass")}
    assert all(value.shape == (3,) for value in logs.values())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dcc.conv": "gin_conv"}, "Did you mean ginconv"),
        ({"dcc.conv": "dccconv"}, "not a convolution"),
        ({"gnn.stage_type": "adc", "gnn.dim_inner": 10}, "multiple of dcc.heads"),
        ({"dcc.temperature": 0}, "dcc.temperature"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        resolve(keys)
