import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.graphgym import register

from graphgym_ext.components.readouts import READOUTS
from graphgym_ext.config.template import resolve
from graphgym_ext.errors import InputError
from graphgym_ext.nn.rivals.gated_gcn import drop_last_edge_update
from graphgym_ext.train.forward import Channel

EDGES = {
    "dataset.edge_encoder": True,
    "dataset.edge_encoder_name": "LinearEdge",
    "dataset.edge_encoder_bn": False,
    "dataset.edge_dim": 2,
}
MODELS = [
    *({"model.graph_pooling": name} for name in READOUTS),
    {"gnn.head": "san_graph", "model.graph_pooling": "mean"},
    {"gnn.head": "mlp_graph", "model.graph_pooling": "sinkhorn", "gnn.layers_post_mp": 3},
    {"gnn.layer_type": "gineconv", **EDGES},
    {"gnn.stage_type": "adc", **EDGES},
    *({"gnn.stage_type": "gps", "gnn.att_heads": 2, **edges} for edges in ({}, EDGES)),
    *(
        {"gnn.stage_type": "virtualnode", "gnn.layer_type": "gatedgcnconv", **edges}
        for edges in ({}, EDGES)
    ),
]


@pytest.mark.parametrize("keys", MODELS, ids=lambda keys: "-".join(map(str, keys.values())))
def test_every_parameter_learns_and_graphs_do_not_mix(build, batch, keys):
    model = drop_last_edge_update(build(keys))
    model(batch.clone())[0].square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    model.eval()
    alone = [model(Batch.from_data_list([graph]))[0] for graph in batch.to_data_list()]
    torch.testing.assert_close(model(batch)[0], torch.cat(alone), atol=1e-4, rtol=1e-4)


def test_each_run_gets_a_fresh_pooler(build):
    first, second = (build({"model.graph_pooling": "sinkhorn"}) for _ in range(2))
    assert "post_mp.readout.pool.encoder.prototypes" in dict(first.named_parameters())
    assert not set(first.parameters()) & set(second.parameters())


def test_diffpool_adds_its_losses(build, batch):
    batch.channel = Channel()
    model = build({"model.graph_pooling": "diffpool"})
    model(batch)
    (loss,) = batch.channel.losses
    loss.backward()
    assert model.post_mp.readout.assign.lin_l.weight.grad.any()


def test_halving_head_has_the_widths_of_gin_plus(build):
    head = build({"gnn.head": "san_graph", "gnn.dim_inner": 256}, dim_out=1).post_mp
    shapes = [tuple(p.shape) for p in head.parameters() if p.dim() == 2]
    assert shapes == [(128, 256), (64, 128), (1, 64)]


@pytest.mark.parametrize("key", ["gnn.head", "model.graph_pooling"])
def test_either_key_chooses_the_pooler(key):
    config = resolve({"dataset.name": "DigitGraphs", key: "sinkhorn"})
    assert config["gnn"]["head"] == config["model"]["graph_pooling"] == "sinkhorn"


def test_contradictions_are_refused():
    with pytest.raises(InputError, match="brings its own readout"):
        resolve(
            {"dataset.name": "DigitGraphs", "gnn.head": "sinkhorn", "model.graph_pooling": "max"}
        )
    with pytest.raises(InputError, match=r"needs dataset\.task: graph"):
        resolve({"gnn.head": "sinkhorn"})


def test_the_stock_head_says_what_to_set(batch):
    with pytest.raises(InputError, match=r"Set gnn\.head: sinkhorn"):
        register.pooling_dict["sinkhorn"](batch.x, batch.batch)
