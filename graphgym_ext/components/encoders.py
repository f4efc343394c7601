"""Encoders of node and edge features, under GraphGPS's names."""

from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import Embedding, Module, ModuleList
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models import encoder as stock
from torch_geometric.nn import Linear

from graphgym_ext.data.molecules import FEATURES
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import MIN_WIDTH
from graphgym_ext.ops.sparse import SparseMatrix
from graphgym_ext.plugin.context import NO_EDGE_FEATURES
from graphgym_ext.plugin.keys import Key, declare
from graphgym_ext.plugin.registry import claim

declare(
    Key("dataset.node_encoder_num_types", 0, "Rows of TypeDictNode. 0: as in the data.", low=0),
    Key("dataset.edge_encoder_num_types", 0, "Rows of TypeDictEdge. 0: as in the data.", low=0),
)


class EmbeddingSum(ModuleList):
    """One embedding table for each integer column, summed."""

    def __init__(self, sizes: tuple[int, ...], channels: int) -> None:
        super().__init__()
        for size in sizes:
            table = Embedding(size, channels)
            torch.nn.init.xavier_uniform_(table.weight)
            self.append(table)
        ends = torch.tensor([0, *accumulate(sizes)])
        self.register_buffer("ends", ends, persistent=False)

    def forward(self, x: Tensor | None) -> Tensor:
        if x is None or x.is_floating_point() or x.dim() != 2 or x.size(1) > len(self):
            found = "none" if x is None else f"{x.dtype} of shape {list(x.shape)}"
            raise InputError(
                f"The Atom and Bond encoders read OGB's integer features, but the data has {found}."
                " Use LinearNode and LinearEdge for other features."
            )
        # One product with a multi-hot matrix is several times faster than a lookup a column.
        weight = torch.cat([table.get_parameter("weight") for table in self])
        ends = self.get_buffer("ends")[: x.size(1) + 1]
        index = x + ends[:-1]
        # An unknown category must fail, as a lookup would, and not read the next column's table.
        index = index.masked_fill((x < 0) | (index >= ends[1:]), len(weight))
        if x.is_cpu and len(weight) >= MIN_WIDTH:
            return SparseMatrix.from_rows(index, weight.new_ones(x.shape), len(weight)) @ weight
        return weight.new_zeros(len(x), len(weight)).scatter(1, index, 1.0) @ weight


class MoleculeEncoder(Module):
    """GraphGym's ``Atom`` or ``Bond`` encoder, with the same parameters and no need of ogb."""

    def __init__(self, kind: str, emb_dim: int) -> None:
        super().__init__()
        self.reads_edges = kind == "bond"
        sizes = tuple(FEATURES["edge_attr" if self.reads_edges else "x"].values())
        self.add_module(f"{kind}_embedding_list", EmbeddingSum(sizes, emb_dim))

    def forward(self, batch: Data) -> Data:
        (embed,), key = self.children(), "edge_attr" if self.reads_edges else "x"
        batch[key] = embed(getattr(batch, key))
        return batch


class LinearNodeEncoder(Module):
    """A linear map of the node features."""

    def __init__(self, emb_dim: int) -> None:
        super().__init__()
        self.lin = Linear(cfg.share.dim_in, emb_dim)

    def forward(self, batch: Data) -> Data:
        batch.x = self.lin(batch.x if batch.x.is_floating_point() else batch.x.float())
        return batch


class LinearEdgeEncoder(Module):
    """A linear map of the edge features. A stock script gives their width as ``edge_dim``."""

    reads_edges = True

    def __init__(self, emb_dim: int) -> None:
        super().__init__()
        self.lin = Linear(cfg.share.get("num_edge_features", cfg.dataset.edge_dim), emb_dim)

    def forward(self, batch: Data) -> Data:
        batch.edge_attr = self.lin(edge_features(batch, self.lin.in_channels).to(self.lin.weight))
        return batch


def edge_features(batch: Data, width: int) -> Tensor:
    """Returns the batch's edge features, which must have this width."""
    if batch.edge_attr is None:
        raise InputError(NO_EDGE_FEATURES)
    edge_attr = batch.edge_attr[:, None] if batch.edge_attr.dim() == 1 else batch.edge_attr
    if edge_attr.size(1) != width:
        raise InputError(
            f"dataset.edge_dim is {width}, but the edges have {edge_attr.size(1)} features."
        )
    return edge_attr


class TypeEncoder(Module):
    """An embedding of the first column of the nodes' or edges' features."""

    def __init__(self, side: str, emb_dim: int) -> None:
        super().__init__()
        self.reads_edges, key = side == "edge", f"{side}_encoder_num_types"
        given, found = cfg.dataset[key], cfg.share.get(f"num_{side}_types", 1)
        if 0 < given < found:
            raise InputError(f"dataset.{key} is {given}, but the data has {found} types.")
        self.encoder = Embedding(given or found, emb_dim)

    def forward(self, batch: Data) -> Data:
        key = "edge_attr" if self.reads_edges else "x"
        batch[key] = self.encoder(batch[key] if batch[key].dim() == 1 else batch[key][:, 0])
        return batch


class ConstantEdgeEncoder(Module):
    """Gives every edge one learned vector."""

    def __init__(self, emb_dim: int) -> None:
        super().__init__()
        self.encoder = Embedding(1, emb_dim)

    def forward(self, batch: Data) -> Data:
        batch.edge_attr = self.encoder.weight.expand(batch.edge_index.size(1), -1)
        return batch


if register.node_encoder_dict["Atom"] is stock.AtomEncoder:
    register.node_encoder_dict["Atom"] = partial(MoleculeEncoder, "atom")
if register.edge_encoder_dict["Bond"] is stock.BondEncoder:
    register.edge_encoder_dict["Bond"] = partial(MoleculeEncoder, "bond")
claim(register.node_encoder_dict, "LinearNode", LinearNodeEncoder)
claim(register.edge_encoder_dict, "LinearEdge", LinearEdgeEncoder)
claim(register.node_encoder_dict, "TypeDictNode", partial(TypeEncoder, "node"))
claim(register.edge_encoder_dict, "TypeDictEdge", partial(TypeEncoder, "edge"))
claim(register.edge_encoder_dict, "DummyEdge", ConstantEdgeEncoder)
