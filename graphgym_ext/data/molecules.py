"""Molecules: SMILES as graphs with OGB's features, their scaffolds, and PyG's other numbering."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import cumsum

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.names import natural
from graphgym_ext.data.ogb_package import import_ogb
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, require

if TYPE_CHECKING:
    from graphgym_ext.data.table import Table

# The columns of OGB's features, and how many categories each has.
FEATURES = {
    "x": {
        **{"element": 119, "chirality": 5, "degree": 12, "charge": 12, "hydrogens": 10},
        **{"radicals": 6, "hybridization": 6, "aromatic": 2, "ring": 2},
    },
    "edge_attr": {"bond": 5, "stereo": 6, "conjugated": 2},
}
# OGB's number for each of PyG's, in the columns where they differ.
_FROM_PYG = {
    "x": {0: [118, *range(118)], 1: [0, 1, 2, 3, *[4] * 5], 6: [5, 5, 0, 1, 2, 3, 4, 5]},
    "edge_attr": {0: [4, 0, 1, 2, *[4] * 8, 3, *[4] * 9], 1: [0, 5, 1, 2, 3, 4]},
}
_SHOWN = 10


def from_table(table: "Table", reading: Reading) -> tuple[Corpus, "Table"]:
    """Returns a table's molecules without labels, and the rows that they came from."""
    if reading.task != "graph":
        raise InputError(f"{table.path} holds molecules, so dataset.task must be graph.")
    smiles = table.text("smiles").tolist()
    with require("rdkit.rdBase", "molecules").BlockLogs():
        parsed = list(map(_graph, smiles))
    valid = np.array([graph is not None for graph in parsed])
    rows = [f"row {table.cells.index[i]} ({smiles[i]!r})" for i in np.flatnonzero(~valid)[:_SHOWN]]
    count = int((~valid).sum())
    invalid = f"{count:,} invalid SMILES: {', '.join(rows)}{' and more' * (count > _SHOWN)}."
    if count and not (reading.skip_invalid_smiles and valid.any()):
        raise InputError(
            f"{table.path} has {invalid} Mend them, or set dataset.skip_invalid_smiles to True."
        )
    table, graphs = table.rows(valid), [graph for graph in parsed if graph is not None]
    starts = cumsum(torch.tensor([graph["num_nodes"] for graph in graphs]))
    edges = [g["edge_index"] + start for g, start in zip(graphs, starts.tolist(), strict=False)]
    corpus = Corpus(Data(), {"x": starts}).with_values(
        x=torch.from_numpy(np.concatenate([graph["node_feat"] for graph in graphs])),
        edge_index=torch.from_numpy(np.concatenate(edges, axis=1)),
        edge_attr=torch.from_numpy(np.concatenate([graph["edge_feat"] for graph in graphs])),
    )
    return replace(
        corpus,
        metric="auc",
        ids=table.text("id").tolist() if "id" in table else None,
        smiles=table.text("smiles").tolist(),
        columns={key: list(sizes) for key, sizes in FEATURES.items()},
        categories={
            key: {place: list(map(str, range(size))) for place, size in enumerate(sizes.values())}
            for key, sizes in FEATURES.items()
        },
        notes=(f"Left out {invalid}",) * bool(count),
    ), table


def _graph(smiles: str) -> dict | None:
    # RDKit would take all that follows a space for a name. CXSMILES puts its bars there.
    if not smiles.isascii() or len(smiles.partition(" |")[0].split()) != 1:
        return None
    try:
        return import_ogb("ogb.utils.mol", "molecules").smiles2graph(smiles)
    except (AttributeError, ValueError) as error:  # No molecule, or a bond that OGB cannot number.
        if isinstance(error, InputError):
            raise
        return None


def label_columns(table: "Table", reading: Reading) -> list[str]:
    """Takes a table's only other column for the label, or several if each is 0, 1 or empty."""
    from graphgym_ext.data.columns import why_no_feature

    columns = sorted(table.cells, key=natural)
    if len(columns) > 1:
        columns = [column for column in columns if not why_no_feature(table, column)]
    flags = all((table.keys(c).isin(["0", "1"]) | table.gaps(c)).all() for c in columns)
    if len(columns) == 1 or (columns and flags and not reading.regression):
        return columns
    raise InputError(
        f"{table.path} has the columns {list(table.cells)[:20]} beside its SMILES. List those to "
        "predict in dataset.label_columns."
    )


def scaffolds(smiles: list[str]) -> Tensor:
    """Numbers each molecule's Bemis-Murcko scaffold, as OGB does. 0 is that of no rings."""
    murcko, numbers = require("rdkit.Chem.Scaffolds.MurckoScaffold", "molecules"), {"": 0}
    with require("rdkit.rdBase", "molecules").BlockLogs():
        found = [murcko.MurckoScaffoldSmiles(text, includeChirality=True) for text in smiles]
    return torch.tensor([numbers.setdefault(scaffold, len(numbers)) for scaffold in found])


def has_atom_numbers(corpus: Corpus) -> bool:
    """Tells whether the features are the category numbers of PyG's or OGB's molecules."""
    x, edge_attr = corpus.data.x, corpus.data.edge_attr
    if edge_attr is None or (x.size(1), edge_attr.size(1)) != (9, 3):
        return False
    most = torch.tensor(list(FEATURES["x"].values())).clamp(min=9)
    return bool(((x == x.round()) & (x >= 0) & (x < most)).all())


def with_ogb_numbers(corpus: Corpus) -> Corpus:
    """Renumbers the features of graphs from PyG's ``from_smiles``, and leaves others alone."""
    if not has_atom_numbers(corpus) or corpus.categories:
        return corpus
    x, bonds = corpus.data.x.long(), corpus.data.edge_attr.long()
    # PyG has no bond 0, which is OGB's single bond, and its hybridizations 0 and 1 are rare.
    heavy = x[x[:, 0] != 1]
    pyg = (bonds[:, 0] != 0).all() and 2 * (heavy[:, 6] >= 2).sum() >= len(heavy)
    if not (pyg and (len(bonds) or corpus.smiles)):
        return corpus
    values = {"x": x.clone(), "edge_attr": bonds.clone()}
    for key, columns in _FROM_PYG.items():
        for column, numbers in columns.items():
            values[key][:, column] = torch.tensor(numbers)[values[key][:, column]]
    return corpus.with_values(**values)
