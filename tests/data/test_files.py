import io

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data

from graphgym_ext.data import files
from graphgym_ext.data.cache import Cache
from graphgym_ext.data.files import Reading, read_files
from graphgym_ext.data.task import as_task
from graphgym_ext.errors import InputError

NODES = """id,label,split,f2,f10
Zoë,café,train,0.5,1
007,tea,val,1.25,2
NA,café,test,-3.5,3
7,,,4.0,4
"""
EDGES = "source,target\nZoë,007\nNA,7\n"


@pytest.fixture
def read(tmp_path):
    def read(nodes=NODES, edges=EDGES, graphs=None, **settings):
        for role, text in {"nodes": nodes, "edges": edges, "graphs": graphs}.items():
            if text is not None:
                content = text if isinstance(text, bytes) else text.encode()
                (tmp_path / f"{role}.csv").write_bytes(content)
        reading = Reading(**settings)
        corpus = read_files(tmp_path, reading, Cache(tmp_path / "cache"))
        return as_task(
            corpus, reading.task, "regression" if reading.regression else "classification"
        )

    return read


def assert_clean(corpus):
    assert corpus.ids == ["Zoë", "007", "NA", "7"] and corpus.class_names == ["café", "tea"]
    assert corpus.data.x.tolist() == [[0.5, 1], [1.25, 2], [-3.5, 3], [4, 4]]
    assert corpus.data.edge_index.tolist() == [[0, 2], [1, 3]]
    assert corpus.data.y.tolist() == [0, 1, 0, -1] and corpus.parts.tolist() == [[0, 1, 2, -1]]


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": lambda text: text.encode("utf-16"),
    "old-mac": lambda text: text.replace("\n", "\r").replace("é", "e\u0301"),
    "header": lambda text: text.replace("id,label", " ID , Label ").replace("source", "SOURCE"),
    "empty-rows": lambda text: text.replace("\n", "\n\n  \n,\n"),
    "title": lambda text: 'My 5" survey; May, 2024\n\n' + text,
    "spaces": lambda text: text.replace(",", " , "),
    "padding": lambda text: text.replace("\n", ",\n"),
    "index": lambda text: pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False).to_csv(),
    "reversed": lambda text: "\n".join(",".join(row.split(",")[::-1]) for row in text.split()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_tables_as_people_save_them(read, form):
    assert_clean(read(SAVED_AS[form](NODES), SAVED_AS[form](EDGES)))


def test_parquet(read, tmp_path):
    options = {"dtype": {"id": str, "target": str}, "keep_default_na": False}
    pd.read_csv(io.StringIO(NODES), **options).set_index("id").to_parquet(
        tmp_path / "nodes.parquet"
    )
    pd.read_csv(io.StringIO(EDGES), **options).to_parquet(tmp_path / "edges.parquet")
    assert_clean(read(None, None))
    with pytest.raises(InputError, match=r"both nodes.csv and nodes.parquet"):
        read()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NA,7", "\nNA,8", r"edges.csv, row 4: target '8' is an unknown node"),
        ("7,,,", "Zoë,,,", r"nodes.csv, row 5: id 'Zoë' is repeated: row 2"),
        ("1.25", "1.25 kg", r"nodes.csv, row 3: f2 '1.25 kg' is not"),
        ("1.25,2", "1.25", r"row 3: ends before 'f10'"),
        ("4.0,4\n", "4.0,4\nExported in May,,,,\n", r"row 6: .* looks like a remark"),
        ("1.25", "1e99", r"row 3: f2 .* finite"),
        ("1.25", '"1,250"', r"row 3: f2 '1,250' .* thousands"),
        ("1.25", '"1,25"', r"row 2: f2 '0.5' .* decimal commas"),
        ("0.5,1", "0,5,1", r"nodes.csv cannot be read"),
        ("1.25", "1,25", r"nodes.csv cannot be read .* line 3"),
        ("val", "train", r"nodes.csv, rows 2 to 5: the val split is empty"),
        ("val", "holdout", r"row 3: split 'holdout'"),
        ("7,,,", "7,N/A,,", r"row 5: label 'N/A' may be a class or a missing label"),
        ("NA,café", "NA,Café", r"row 4: label 'Café' differs"),
        ("NA,café", "NA,café.", r"row 4: label 'café.' differs"),
        ("4.0,4\n", "4.0,4\nTotal,,,2.25,10\n", r"row 6: id 'Total'"),
        ("f10", "F2", r"two columns are named 'f2'"),
        ("id,", "person,", r"no header row that names id.* dataset.id_column"),
        ("target", "to", r"'to'.* dataset.source_column"),
        ("f10", "label_2", r"both 'label' and 'label_2'"),
        ("target\nZoë,007\nNA,7", "target,label\nZoë,007,a\nNA,7,b", r"labels and splits of edges"),
    ],
)
def test_errors_name_file_row_and_cause(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(NODES.replace(old, new), EDGES.replace(old, new))


def test_an_edit_changes_the_fingerprint_and_a_resave_does_not(read):
    first = read().fingerprint
    assert read(NODES.replace("1.25", "1.26")).fingerprint != first
    assert read(edges=EDGES + "7,Zoë\n").fingerprint != first
    assert read(NODES.replace(",", ";")).fingerprint == first


def test_numeric_labels_and_ids_as_pandas_writes_them(read):
    nodes = "id,label\n1,10.0\n2,2\n3,NaN\n4,10\n"
    corpus = read(nodes, "source,target\n1.0,4.0\n")
    assert corpus.class_names == ["2", "10.0"] and corpus.data.y.tolist() == [1, 0, -1, 1]
    assert corpus.degree_features and corpus.data.edge_index.tolist() == [[0], [3]]
    signed = "id,label\n1,-1\n2,0\n3,1\n"
    with pytest.raises(InputError, match="row 2: label '-1' may be"):
        read(signed, "source,target\n")
    assert read(signed, "source,target\n", missing_label="-1").data.y.tolist() == [-1, 0, 1]
    assert read(signed, "source,target\n", missing_label="").data.y.tolist() == [0, 1, 2]


def test_regression_multilabel_categories_and_edge_features(read):
    edges = "source;target;weight\nb;a;0,5\n"
    corpus = read("id;label\na;1,5\nb;\n", edges, regression=True)
    assert corpus.data.y[0] == 1.5 and corpus.data.y[1].isnan() and corpus.data.edge_attr == 0.5
    nodes = "id,label_big,label_red,city,note\na,1,1,Oslo,x\nb,0,,Bern,y\n"
    corpus = read(nodes, edges, category_columns=("City",), ignore_columns=("note",))
    assert (corpus.kind, corpus.class_names) == ("multilabel", ["big", "red"])
    assert corpus.categories["x"] == {0: ["bern", "oslo"]} and corpus.data.x.tolist() == [[1], [0]]
    with pytest.raises(InputError, match=r"'notes'.* Did you mean note"):
        read(nodes, edges, ignore_columns=("notes",))


def test_graph_tables_in_any_order_with_ids_that_restart(read):
    nodes = "graph,id,f\ng2,0,1\ng1,0,2\ng2,1,3\ng1,1,4\ng3,0,5\n"
    graphs = "id,label\ng1,yes\ng2,no\ng3,\n"
    corpus = read(nodes, "graph,source,target\ng2,0,1\ng1,1,0\n", graphs, task="graph")
    assert corpus.ids == ["g1", "g2", "g3"] and corpus.data.y.tolist() == [1, 0, -1]
    assert corpus.data.x[:, 0].tolist() == [2, 4, 1, 3, 5]
    assert corpus.data.edge_index.tolist() == [[1, 2], [0, 3]]
    assert corpus.slices["edge_index"].tolist() == [0, 1, 2, 2]
    with pytest.raises(InputError, match="If ids restart"):
        read(nodes, "source,target\n0,1\n", graphs, task="graph")
    with pytest.raises(InputError, match="row 2: target 'b' is in another graph"):
        read("graph,id\ng1,a\ng2,b\ng3,c\n", "source,target\na,b\n", graphs, task="graph")


@pytest.mark.parametrize("task", ["node", "graph"])
def test_arrays_equal_pyg_objects(tmp_path, task):
    labels = [torch.tensor([i % 2] * (3 if task == "node" else 1)) for i in range(3)]
    graphs = [Data(torch.rand(3, 2), torch.tensor([[0, 1, 1], [1, 2, 0]]), y=y) for y in labels]
    batch = Batch.from_data_list(graphs)
    named = {key: batch[key] for key in ("x", "edge_index", "y", "batch")}
    torch.save(graphs, tmp_path / "list.pt")
    torch.save(named, tmp_path / "named.pt")
    np.savez(tmp_path / "named.npz", **named | {"edge_index": batch.edge_index.T})
    found = [read_files(path, Reading(task)) for path in tmp_path.iterdir()]
    assert len({as_task(corpus, task, "classification").fingerprint for corpus in found}) == 1


def test_arrays_with_text_labels_and_ids(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=[[0], [1]], y=["b", "", "a"], ids=[5, 6, 7])
    corpus = as_task(read_files(tmp_path / "g.npz", Reading()), "node", "classification")
    assert corpus.data.y.tolist() == [1, -1, 0]
    assert (corpus.class_names, corpus.ids) == (["a", "b"], ["5", "6", "7"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.eye(2)}, r"no array 'x', but has \['features'\]"),
        ({"x": [["a"], ["b"]]}, "'x' must be an array of numbers"),
        ({"edge_index": [0, 1]}, r"edge_index must be \[2, edges\] integers"),
        ({"edge_index": [[0], [2]]}, "nodes are 0 to 1"),
        ({"batch": [1, 0]}, "counting up from 0"),
        ({"ids": ["a", "a"]}, "2 different ids"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, change, message):
    np.savez(tmp_path / "g.npz", **{"edge_index": [[0], [1]], "y": [0, 1]} | change)
    with pytest.raises(InputError, match=rf"g.npz: .*{message}"):
        read_files(tmp_path / "g.npz", Reading())


def test_files_that_would_run_code_are_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Payload(), tmp_path / "g.pt")
    np.savez(tmp_path / "g.npz", edge_index=np.array([Payload()]))
    for name in ("g.pt", "g.npz"):
        with pytest.raises(InputError, match="could run code"):
            read_files(tmp_path / name, Reading())
    assert not (tmp_path / "ran").exists()


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 50)
    with pytest.raises(InputError, match=r"nodes.csv is larger than the limit"):
        read()
