import gzip
import shutil
import socket
import urllib.error
import urllib.request

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import homophily, is_undirected

import graphgym_ext.components  # noqa: F401  Registers the ledf split mode.
from graphgym_ext.data import catalogue, published
from graphgym_ext.data.builtin import CSBM
from graphgym_ext.data.cache import Cache
from graphgym_ext.data.links import LinkRule, split_links
from graphgym_ext.data.sizes import NODES
from graphgym_ext.data.splits import SplitRule, make_split
from graphgym_ext.data.task import as_task
from graphgym_ext.errors import InputError


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise urllib.error.URLError("tests are offline")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(urllib.request, "urlopen", refuse)


def load(name, root, format="PyG", task_type="classification"):
    entry = catalogue.find(format, name)
    corpus = catalogue.load(entry, str(root), Cache(root / "cache"), CSBM())
    return as_task(corpus, entry.task or "node", task_type)


def sizes(corpus, mode="standard"):
    split = make_split(corpus, SplitRule(mode), 0, 0)
    return len(split.train), len(split.val), len(split.test)


@pytest.mark.parametrize(
    ("format", "typed", "name"),
    [
        ("PyG", "cora", "Cora"),
        ("pyg", "tu_proteins", "TU_PROTEINS"),
        ("PyG", "TU_Letter-high", "TU_Letter-high"),
        ("PyG", "CoauthorCS", "CS"),
        ("PyG", "chameleon-filtered", "Chameleon_filtered"),
        ("OGB", "ogbg_molhiv", "ogbg-molhiv"),
        ("PyG-TUDataset", "nci1", "TU_NCI1"),
        ("PyG-Planetoid", "PubMed", "PubMed"),
        ("PyG-Actor", "none", "Actor"),
    ],
)
def test_names(format, typed, name):
    assert catalogue.find(format, typed).name == name


def test_unknown_names_and_failed_downloads(tmp_path):
    with pytest.raises(InputError, match="Did you mean Cora"):
        catalogue.find("PyG", "Corra")
    with pytest.raises(InputError, match="Did you mean Planetoid"):
        catalogue.find("PyG-Planetod", "Cora")
    for name in ("ACM", "ogbg-molhiv", "ogbg-molhiv"):
        with pytest.raises(InputError, match=rf"{name} is not in .* could not be downloaded"):
            load(name, tmp_path)


def test_built_in_data(tmp_path):
    digits, graphs = load("Digits", tmp_path), load("DigitGraphs", tmp_path)
    assert (digits.num_nodes, graphs.num_graphs, graphs.dim_out) == (1797, 1797, 10)
    assert homophily(digits.data.edge_index, digits.data.y) > 0.9
    assert is_undirected(graphs.data.edge_index)
    assert load("DigitGraphs", tmp_path).fingerprint == graphs.fingerprint


@pytest.mark.parametrize("wanted", [0.0, 0.3, 1.0])
def test_csbm_has_the_homophily_asked_for(wanted):
    data = CSBM(homophily=wanted).sample()
    assert homophily(data.edge_index, data.y) == pytest.approx(wanted, abs=0.02)
    assert data.x.min() >= 0 and torch.equal(data.x, CSBM().sample().x)


def test_any_pyg_class_is_repeatable(tmp_path):
    first, second = (load("", tmp_path, "PyG-FakeDataset") for _ in range(2))
    assert first.fingerprint == second.fingerprint
    assert sizes(load("KarateClub", tmp_path)) == (4, 15, 15)


def test_arxiv_2023_in_its_real_layout(tmp_path, monkeypatch):
    graph = Data(torch.rand(6, 300), torch.tensor([[0], [1]]), y=torch.arange(6) % 3)
    graph.title = ["A paper"] * 6

    def download(url, folder):
        assert url.endswith("/TAPE/raw/main/dataset/arxiv_2023/graph.pt")
        torch.save(graph, f"{folder}/graph.pt")

    monkeypatch.setattr(published, "download_url", download)
    with pytest.raises(InputError, match="has 46,198 nodes, but this copy has 6"):
        load("arxiv2023", tmp_path)
    monkeypatch.setitem(NODES, "Arxiv2023", 6)
    corpus = load("arxiv2023", tmp_path)
    assert torch.equal(corpus.data.x, graph.x) and corpus.dim_out == 3


def write_ogb(folder, tables):
    (folder / "raw").mkdir(parents=True)
    (folder / "RELEASE_v1.txt").touch()
    for name, rows in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress("\n".join(rows.split()).encode()))


GRAPH = {"raw/edge": "0,1 2,3", "raw/node-feat": "0.5,1 " * 6, "raw/num-node-list": "6"}
GRAPH |= {"raw/num-edge-list": "2"}


def test_ogbn_arxiv_in_its_real_layout(tmp_path):
    tables = {"raw/node-label": "0 1 2 0 1 2", "raw/node_year": "2019 " * 6}
    tables |= {"split/time/train": "0 1 2", "split/time/valid": "3", "split/time/test": "4 5"}
    write_ogb(tmp_path / "ogbn_arxiv", GRAPH | tables)
    corpus = load("ogbn-arxiv", tmp_path, "OGB")
    assert sizes(corpus) == sizes(corpus, "ledf") == (3, 1, 2)
    assert (corpus.metric, corpus.dim_out, corpus.data.num_edges) == ("accuracy", 3, 4)


def test_ogbl_collab_in_its_real_layout(tmp_path):
    write_ogb(tmp_path / "ogbl_collab", GRAPH | {"raw/edge_weight": "1 1", "raw/edge_year": "1 2"})
    (folder := tmp_path / "ogbl_collab/split/time").mkdir(parents=True)
    for part, edges in {"train": [[0, 1], [2, 3]], "valid": [[0, 1]], "test": [[4, 5]]}.items():
        others = {} if part == "train" else {"edge_neg": torch.tensor([[0, 5]]).numpy()}
        torch.save({"edge": torch.tensor(edges).numpy()} | others, folder / f"{part}.pt")
    visible, split = split_links(
        load("ogbl-collab", tmp_path, "OGB"), SplitRule(), LinkRule(), 0, 0
    )
    assert split.attrs["edge_label"].tolist() == [1, 1, 0, 0, 1, 0, 1, 0]
    assert visible.data.num_edges == 4 and visible.metric == "hits@50"
    assert "235,868 nodes, but this copy has 6" in visible.notes[0]


def test_peptides_in_its_real_layout(tmp_path):
    (raw := tmp_path / "peptides-func/raw").mkdir(parents=True)
    atoms, bonds = torch.ones(2, 9).long(), torch.ones(2, 3).long()
    graph = (atoms, bonds, torch.tensor([[0, 1], [1, 0]]), torch.ones(1, 10))
    for part, count in {"train": 3, "val": 1, "test": 2}.items():
        torch.save([graph] * count, raw / f"{part}.pt")
    corpus = load("Peptides-func", tmp_path)
    assert (corpus.kind, corpus.metric, corpus.dim_out) == ("multilabel", "ap", 10)
    assert sizes(corpus) == (3, 1, 2) and corpus.data.edge_index.max() == 11


@pytest.mark.parametrize(
    ("name", "mode", "shape", "parts", "metric"),
    [
        ("Cora", "ledf", (2708, 10556, 1433, 7), (140, 500, 1000), "accuracy"),
        ("ACM", "ledf", (3025, 26256, 1870, 3), (60, 600, 1200), "accuracy"),
        ("MNIST", "ledf", (2000, 26208, 30, 10), (200, 300, 1500), "accuracy"),
        ("Texas", "ledf", (183, 325, 1703, 5), (10, 50, 100), "accuracy"),
        ("Minesweeper", "standard", (10000, 78804, 7, 1), (5000, 2500, 2500), "auc"),
        ("Chameleon_filtered", "standard", (890, 17708, 2325, 5), (409, 287, 194), "accuracy"),
        ("ENZYMES", "standard", (19580, 74564, 21, 6), (480, 60, 60), "accuracy"),
        ("PROTEINS", "standard", (43471, 162088, 3, 1), (891, 111, 111), "accuracy"),
        ("IMDB-MULTI", "standard", (19502, 197806, 89, 3), (1200, 150, 150), "accuracy"),
        ("ogbg-molbace", "standard", (51577, 111536, 9, 1), (1210, 151, 152), "auc"),
    ],
)
def test_real_datasets(real_data, name, mode, shape, parts, metric):
    corpus = load(name, real_data(name))
    assert (corpus.num_nodes, corpus.data.num_edges, corpus.dim_in, corpus.dim_out) == shape
    assert (sizes(corpus, mode), corpus.metric) == (parts, metric)


def test_a_download_by_stock_graphgym_is_reused(real_data, tmp_path):
    shutil.copytree(real_data("MUTAG") / "MUTAG/raw", tmp_path / "TU_MUTAG/MUTAG/raw")
    assert load("TU_MUTAG", tmp_path).num_graphs == 188
    shutil.move(tmp_path / "TU_MUTAG/MUTAG", tmp_path)
    (tmp_path / "TU_MUTAG/MUTAG/raw").mkdir(parents=True)  # What a failed download leaves.
    assert load("TU_MUTAG", tmp_path).num_graphs == 188


@pytest.mark.parametrize("name", ["MUTAG", "ogbg-molbace"])
def test_a_file_cut_short_by_an_interruption_is_made_again(name, real_data, tmp_path, monkeypatch):
    folder = name.replace("-", "_")
    skipped = shutil.ignore_patterns("processed")
    shutil.copytree(real_data(name) / folder, tmp_path / folder, ignore=skipped)

    def interrupt(*_):
        for file in (tmp_path / folder / "processed").iterdir():
            file.write_bytes(file.read_bytes()[:100])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("graphgym_ext.data.catalogue.from_pyg", interrupt)
        patch.setattr("graphgym_ext.data.ogb.from_pyg", interrupt)
        load(name, tmp_path)
    assert load(name, tmp_path).num_graphs == {"MUTAG": 188, "ogbg-molbace": 1513}[name]
