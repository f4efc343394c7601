"""Tables of SMILES, and graphs from PyG's `from_smiles`."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from torch_geometric.utils import from_smiles

from graphgym_ext.errors import InputError

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = {"model__budget": 0, "gnn__dim_inner": 32}
RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CC1", "C1CCNCC1", "c1ccoc1"]
RINGS += ["c1ccc2ccccc2c1", "C1CCC1", "n1ccncc1", "C1CCSC1"]
TAILS = ["O", "N", "CO", "CN", "Cl", "C(=O)O", "C#N", "/C=C/O", "[C@H](N)C", "[N+](=O)[O-]"]
SMILES = [ring + tail for ring, tail in product(RINGS, TAILS)] + ["[Na+].[Cl-]", "C", "CCO"]


@pytest.fixture
def molecules():
    flags = {"has_n": ["N" in s for s in SMILES], "has_o": ["O" in s for s in SMILES]}
    return pd.DataFrame({"SMILES": SMILES} | flags).astype(dict.fromkeys(flags, "Int64"))


@pytest.mark.parametrize("config", [None, CONFIGS / "molecules.yaml"])
def test_several_tasks_with_missing_labels(molecules, train, cli, config):
    molecules.loc[::7, "has_n"] = None
    molecules.assign(mol_id=[f"M{i}" for i in molecules.index]).to_csv("m.csv", index=False)
    run = train("m.csv", 40, config=config, optim__base_lr=0.01)
    assert run.record["metric"] == "auc" and run.test > 0.9 and "18 of 246 labels" in run.said
    table = run.table
    scaffold = table["smiles"].map(MurckoScaffoldSmiles).replace("", None)
    assert (table["split"].groupby(scaffold).nunique() == 1).all()
    molecules[["SMILES"]][::-9].to_csv("new.csv", index=False)
    assert cli("predict", run.folder / "0", "--data", "new.csv", "--out", "p.csv")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("p.csv")["prob_has_o"], table["prob_has_o"][::-9], atol=1e-5
    )
    assert cli("predict", run.folder / "0", "--out", "m.csv")[0] == 2


def test_invalid_smiles_are_named_by_row(molecules, train):
    molecules.loc[[3, 9, 20], "SMILES"] = ["C1CC", "CC O", ""]
    molecules.to_csv("m.csv", index=False)
    rows = r"3 invalid SMILES: row 5 \('C1CC'\), row 11 \('CC O'\), row 22"
    with pytest.raises(InputError, match=rows):
        train("m.csv")
    run = train("m.csv", 1, dataset__skip_invalid_smiles=True)
    assert sum(run.sizes) == 120 and "Left out 3 invalid" in run.said


def test_several_numbers_need_a_choice(molecules, train):
    molecules.assign(size=list(map(len, SMILES))).to_excel("m.xlsx", index=False)
    with pytest.raises(InputError, match=r"dataset\.label_columns"):
        train("m.xlsx", dataset__task_type="regression")
    run = train("m.xlsx", dataset__task_type="regression", dataset__label_columns="size")
    assert run.record["metric"] == "mae"


@pytest.mark.parametrize("holder", ["memory", "file", "bare"])
def test_graphs_from_pyg_get_ogbs_numbers(molecules, train, holder):
    molecules[["SMILES", "has_n"]].to_csv("m.csv", index=False)
    graphs = [
        from_smiles(text).update({"y": torch.tensor([float("N" in text)])}) for text in SMILES
    ]
    for graph in graphs if holder == "bare" else ():
        del graph.smiles
    torch.save(graphs, "m.pt")
    keys = {
        "config": CONFIGS / "adc/molhiv.yaml",
        "epochs": 1,
        "dataset__to_undirected": True,
        **SMALL,
    }
    run = train(data=graphs, **keys) if holder == "memory" else train("m.pt", **keys)
    found, expected = (r.done.trained().corpus.data for r in (run, train("m.csv", **keys)))
    for key in ("x", "edge_index", "edge_attr"):
        assert torch.equal(found[key], expected[key])


def test_a_table_rebuilt_from_ogb_has_its_split_and_its_graphs(train, real_data):
    root = real_data("ogbg-molbace")
    keys = {"config": CONFIGS / "molecules.yaml", "epochs": 1, "gnn__dim_inner": 8}
    ours = train(root / "ogbg_molbace/mapping/mol.csv.gz", dataset__split_mode="scaffold", **keys)
    names = {"dataset__name": "ogbg-molbace", "dataset__format": "OGB", "dataset__dir": str(root)}
    theirs = train(**keys, **names, dataset__to_undirected=True)
    assert ours.table["split"].tolist() == theirs.table["split"].tolist()
    found, expected = (run.done.trained().corpus.data for run in (ours, theirs))
    assert torch.equal(found.edge_index, expected.edge_index)
    assert (found.x == expected.x).float().mean() > 0.999  # RDKit has changed since.
