import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.models import encoder as stock

from graphgym_ext.components import encoders
from graphgym_ext.config.template import resolve
from graphgym_ext.data.ogb_package import import_ogb
from graphgym_ext.errors import InputError

RWSE = {"dataset.node_encoder": True, "dataset.node_encoder_name": "LinearNode+RWSE"}


@pytest.mark.parametrize(
    ("kind", "registry", "field"),
    [("Atom", register.node_encoder_dict, "x"), ("Bond", register.edge_encoder_dict, "edge_attr")],
)
def test_molecule_encoders_equal_the_stock_ones(kind, registry, field):
    sizes = getattr(import_ogb("ogb.utils.features"), f"get_{kind.lower()}_feature_dims")()
    ours, theirs = registry[kind](6), getattr(stock, f"{kind}Encoder")(6)
    assert type(ours) is not type(theirs)
    ours.load_state_dict(theirs.state_dict())
    values = torch.arange(130)[:, None] % torch.tensor(sizes)
    outputs = [module(Data(**{field: values}))[field] for module in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    grads = [
        torch.autograd.grad(out.square().sum(), list(module.parameters()))
        for out, module in zip(outputs, (ours, theirs), strict=True)
    ]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("row", [[5, 0, 0], [0, -1, 0]])
def test_an_unknown_category_fails(row):
    with pytest.raises(RuntimeError, match="out of bounds"):
        encoders.MoleculeEncoder("bond", 4)(Data(edge_attr=torch.tensor([row])))
    with pytest.raises(RuntimeError, match="out of bounds"):
        encoders.MoleculeEncoder("atom", 4)(Data(x=torch.tensor([[0, *row]])))


def test_atoms_of_stacked_runs_are_encoded_apart():
    tables = encoders.MoleculeEncoder("atom", 4).atom_embedding_list
    x = torch.arange(54).view(2, 3, 9) // 5 % 2
    torch.testing.assert_close(torch.vmap(tables)(x), torch.stack([tables(run) for run in x]))


def test_rwse_fills_its_own_channels(build, batch):
    encoder = build({**RWSE, "rwse.steps": 4, "rwse.dim": 3}).encoder.node_encoder
    first, second = (
        encoder(batch.clone().update({"pestat_RWSE": torch.rand(26, 4)})).x for _ in range(2)
    )
    assert (first == second).all(0).tolist() == [True] * 5 + [False] * 3


def test_missing_or_mismatched_features_are_named(build, batch):
    with pytest.raises(InputError, match=r"needs rwse\.steps"):
        resolve(RWSE)
    with pytest.raises(InputError, match="the edges have 2 features"):
        build({"gnn.layer_type": "gineconv"})(batch.clone())
    with pytest.raises(InputError, match="OGB's integer features"):
        encoders.MoleculeEncoder("atom", 4)(batch.clone())
    del batch.edge_attr
    with pytest.raises(InputError, match="the dataset has none"):
        build({"gnn.layer_type": "gineconv"})(batch)
