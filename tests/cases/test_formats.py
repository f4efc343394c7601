"""Other headers and formats give the plain tables' result; large inputs take little memory."""

import pickle
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data, HeteroData

from graphgym_ext.errors import InputError
from graphgym_ext.ops import features
from graphgym_ext.runner import cohorts, loader


def headers(*names):
    return lambda own: own.save(edges=own.edges.set_axis(names, axis=1))


def bare(name, separator, comment=""):
    def write(own):
        Path(own.save(), "edges.csv").unlink()
        text = own.edges.to_csv(index=False, header=False, sep=separator)
        Path("own", name).write_text(comment + text)
        return "own"

    return write


def suffix(ending):
    def write(own):
        Path("own").mkdir()
        for kind in ("nodes", "edges"):
            table = getattr(own, kind)
            (table.to_excel if ending == "xlsx" else table.to_csv)(
                f"own/{kind}.{ending}", index=False
            )
        return "own"

    return write


def workbook(own):
    with pd.ExcelWriter("g.xlsx") as book:
        own.nodes.to_excel(book, sheet_name="Nodes", index=False, startrow=2)
        own.edges.to_excel(book, sheet_name="Edges", index=False)
    return "g.xlsx"


def network(name, writer):
    def write(own):
        graph = nx.Graph()
        renamed = own.nodes.rename(columns={"label": "plan"}).set_index("id")
        graph.add_nodes_from(renamed.to_dict("index").items())
        graph.add_edges_from(own.edges.to_numpy())
        writer(graph, name)
        return name, {"dataset__label_columns": "plan"}

    return write


def neo4j(own):
    nodes = own.nodes.rename(columns={"id": "userId:ID(User)"}).assign(**{":LABEL": "User"})
    edges = own.edges.set_axis([":START_ID(User)", ":END_ID(User)"], axis=1)
    own.save(nodes=nodes, edges=edges.assign(**{":TYPE": "KNOWS"}))
    Path("own/edges.csv").rename("own/relationships.csv")
    return "own"


def apoc(own):
    nodes = own.nodes.rename(columns={"id": "_id"}).assign(_labels=":User")
    edges = own.edges.set_axis(["_start", "_end"], axis=1).assign(_type="KNOWS")
    pd.concat([nodes, edges]).to_csv("all.csv", index=False)
    return "all.csv"


def gephi(own):
    Path("own").mkdir()
    nodes = own.nodes.rename(columns={"id": "Id", "label": "plan"})
    nodes.assign(Label="User " + nodes["Id"], timeset="").to_csv("own/a [Nodes].csv", index=False)
    edges = own.edges.set_axis(["Source", "Target"], axis=1)
    edges = edges.assign(Type="Undirected", Id=range(len(edges)), Label="", timeset="")
    edges.to_csv("own/a [Edges].csv", index=False)
    return "own", {"dataset__label_columns": ["plan"]}


def named(own):
    nodes = own.nodes.rename(columns={"id": "Account", "label": "Plan"})
    own.save(nodes=nodes, edges=own.edges.set_axis(["payer", "payee"], axis=1))
    names = {"id_column": "account", "source_column": "payer", "target_column": "Payee"}
    return "own", {f"dataset__{k}": v for k, v in (names | {"label_columns": "plan"}).items()}


FORMS = {
    "src": headers("src", "dst"),
    "from": headers("From", "To"),
    "bare": bare("edges.csv", ","),
    "snap": bare("edges.txt", "\t", "# A graph\n# FromNodeId\tToNodeId\n"),
    "spaces": bare("graph.edgelist", " ", "% made by hand\n"),
    **{ending: suffix(ending) for ending in ("csv.gz", "csv.bz2", "xlsx")},
    "graphml": network("g.graphml", nx.write_graphml),
    "graphml.gz": network("g.graphml.gz", nx.write_graphml),
    "gml": network("g.gml", nx.write_gml),
    **{form.__name__: form for form in (workbook, neo4j, apoc, gephi, named)},
}


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_plain_tables_result(tables, train, form):
    own = tables(60)
    written = FORMS[form](own)
    name, keys = written if isinstance(written, tuple) else (written, {})
    assert train(name, **keys).curves().equals(train(own.save("plain")).curves())


def test_what_is_ambiguous_names_its_key(tables, train):
    own = tables(60)
    with pytest.raises(InputError, match=r"60 values for 60 items.* dataset.label_columns"):
        train(gephi(own)[0])
    with pytest.raises(InputError, match=r"\['payer', 'payee'\].* dataset.source_column"):
        train(own.save("b", edges=own.edges.set_axis(["payer", "payee"], axis=1)))


def test_an_edge_list_alone_is_a_link_task(train):
    ends = np.random.default_rng(0).integers(50, size=(200, 2))
    np.savetxt("g.txt", np.c_[ends, 1 + ends[:, 0] % 3], fmt="%d")
    assert "50 nodes, 200 edges" in (run := train("g.txt", dataset__task="link_pred")).said
    assert ", weighted" in run.said
    with pytest.raises(InputError, match=r"set dataset\.task to link_pred"):
        train("g.txt")


def hetero(path):
    data = HeteroData()
    data["user"].x = torch.ones(2, 1)
    torch.save(data, path)


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("g.pt", hetero, "heterogeneous"),
        ("g.pt", lambda path: torch.save(torch.nn.Linear(1, 1), path), "torch.nn.modules.linear"),
        ("g.pt", lambda path: torch.save(torch.ones(2), path), "holds a Tensor"),
        ("g.pt", lambda path: path.write_bytes(pickle.dumps([1])), "is a pickle"),
        ("g.npz", lambda path: np.savez(path, y=np.array([None])), "Python objects"),
        ("g.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.eye(2).tocsr()), "SciPy"),
        ("g.json", lambda path: path.write_text("{}"), "is JSON"),
        ("g.xls", lambda path: path.write_text(""), "not an .xlsx"),
        ("g.csv", lambda path: pd.DataFrame([1]).to_excel(path.open("wb")), "is a workbook"),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_an_unsupported_file_is_named_for_what_it_is(train, name, write, kind):
    write(Path(name))
    with pytest.raises(InputError, match=kind) as refusal:
        train(name)
    assert "damaged" not in str(refusal.value)


def test_arrays_pickled_by_numpy_1(tables, train):
    own = tables(60)
    torch.save({"x": own.x, "y": own.y.astype(np.int8), "edge_index": own.ends}, "new.pt")
    with zipfile.ZipFile("new.pt") as new, zipfile.ZipFile("old.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    assert train("old.pt").curves().equals(train("new.pt").curves())


def test_a_compressed_table_is_held_to_the_limit(tables, train, monkeypatch):
    monkeypatch.setattr("graphgym_ext.data.files.MAX_TEXT_BYTES", 9000)
    with pytest.raises(InputError, match=r"nodes\.csv\.gz is larger than the limit"):
        train(suffix("csv.gz")(tables()))


class TestWideOneHot:
    @pytest.fixture
    def small_limits(self, monkeypatch):
        def lower():
            monkeypatch.setattr(features, "PACK_ABOVE", 1000)
            monkeypatch.setattr(features, "MAX_DENSE", 5000)
            for kept in (loader._corpora, loader._prepared, cohorts._on_device):
                kept.clear()

        return lower

    def test_categories_are_never_dense(self, tables, train, small_limits):
        own = tables()
        own.save(nodes=own.nodes.assign(shop=own.rng.integers(100, size=300)))
        keys = {"dataset__category_columns": ["shop"], "optim__optimizer": "sgd"}
        dense = train("own", **keys)
        small_limits()
        packed = train("own", **keys)
        pd.testing.assert_frame_equal(packed.curves(), dense.curves(), atol=1e-5)
        assert features.packed_rows(packed.done.trained().corpus.data.x)[0].shape == (300, 7)
        with pytest.raises(InputError, match=r"dense 300 x \d+ matrix"):
            train("own", gnn__head="ledf", **keys)

    @pytest.mark.parametrize("path", ["plain", "captured", "stacked"])
    def test_nor_are_degrees(self, train, small_limits, path):
        stars = [torch.arange(1, 40 + size) * torch.tensor([[1], [0]]) for size in range(40)]
        graphs = [Data(edge_index=e, num_nodes=e.size(1) + 1, y=e.size(1) % 2) for e in stars]
        keys = {"data": graphs, "train__path": path, "repeat": 2, "optim__optimizer": "sgd"}
        dense = train(**keys)
        small_limits()
        packed = train(**keys)
        assert features.packed_rows(packed.done.trained().corpus.data.x)
        assert packed.record["id"] == dense.record["id"]
        pd.testing.assert_frame_equal(packed.curves(), dense.curves(), atol=1e-5)
