import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.loader import create_loader, set_dataset_attr
from torch_geometric.graphgym.loss import compute_loss
from torch_geometric.graphgym.model_builder import create_model

from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import activate
from graphgym_ext.errors import InputError
from graphgym_ext.runner.loader import data_key, load_corpus, load_data
from graphgym_ext.runner.stock_loader import load_for_graphgym
from graphgym_ext.transforms import DTPS, RWSE

pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|internal storage format)")


@pytest.fixture
def use(tmp_path):
    def use(**keys):
        base = {"dataset.name": "CSBM", "dataset.dir": str(tmp_path), "csbm.nodes": 80}
        named = {key.replace("__", "."): value for key, value in keys.items()}
        activate(resolve(base | {"accelerator": "cpu"} | named))

    return use


def toy_graphs(count=10):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    graphs = [Data(torch.eye(3), edge_index, y=torch.tensor([i % 2])) for i in range(count)]
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    for part, ids in {"train": range(6), "val": [6, 7], "test": [8, 9]}.items():
        set_dataset_attr(dataset, f"{part}_graph_index", torch.tensor(ids), len(ids))
    return dataset


def test_designs_share_a_corpus_unless_a_data_key_differs(use):
    use()
    key, corpus = data_key(cfg), load_corpus(cfg)
    use(gnn__dim_inner=32, dtps__k=3, dataset__split_mode="random")
    assert data_key(cfg) == key and load_corpus(cfg) is corpus
    use(gnn__head="ledf", ledf__topology="original")
    assert data_key(cfg) == key
    use(csbm__homophily=0.9)
    assert data_key(cfg) != key and load_corpus(cfg).fingerprint != corpus.fingerprint


def test_dtps_sees_features_before_their_removal_and_runs_once(use, tmp_path, monkeypatch):
    keys = {"gnn__head": "ledf", "dtps__k": 3, "dtps__similarity": "cosine"}
    use(**keys, dataset__remove_feature=True)
    expected = DTPS(3, similarity="cosine")(load_corpus(cfg).data).edge_index_rewired
    assert torch.equal(load_data(cfg)[0].data.edge_index_rewired, expected)
    monkeypatch.setattr(DTPS, "forward", None)
    use(**keys | {"gnn__head": "node"}, rewire__method="dtps")
    assert torch.equal(load_data(cfg)[0].data.edge_index, expected)


def test_link_preprocessing_never_reads_a_held_out_edge(use):
    use(dataset__task="link_pred", rwse__steps=3, rewire__method="dtps", dtps__k=0)
    corpus, split = load_data(cfg, 1)
    edges = corpus.data.edge_index
    held_out = split.attrs["edge_label_index"][:, torch.cat([split.val, split.test])]
    assert not set(map(tuple, edges.T.tolist())) & set(map(tuple, held_out.T.tolist()))
    expected = RWSE(3)(Data(edge_index=edges, num_nodes=80)).pestat_RWSE
    assert torch.equal(corpus.data.pestat_RWSE, expected)


def test_the_task_follows_the_dataset_and_bad_names_fail_early():
    assert resolve({"dataset.name": "tu_proteins"})["gnn"]["head"] == "graph"
    for keys, message in [
        ({"dataset.task": "graph"}, "Cora has a label for each node"),
        ({"dataset.name": "Citesear"}, "Did you mean CiteSeer"),
        ({"dataset.format": "file"}, "Did you mean files"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve(keys)


def test_arguments_reach_a_pyg_class(use):
    use(dataset__format="PyG-FakeDataset", dataset__arguments=["num_channels=5"])
    assert load_corpus(cfg).dim_in == 5
    use(dataset__format="PyG-FakeDataset", dataset__arguments=["num_channels=6"])
    assert load_corpus(cfg).dim_in == 6


def test_own_files_are_undirected_unless_told_and_edits_are_seen(use, tmp_path):
    keys = {"dataset__format": "files", "dataset__name": "g.npz"}
    np.savez(tmp_path / "g.npz", edge_index=[[0], [1]], y=[0, 1] * 5)
    use(**keys)
    assert load_data(cfg)[0].data.num_edges == 2
    use(**keys, dataset__directed=True)
    assert load_data(cfg)[0].data.num_edges == 1
    np.savez(tmp_path / "g.npz", edge_index=[[0, 1], [1, 2]], y=[0, 1] * 6)
    assert load_data(cfg)[0].data.num_edges == 2


def test_a_users_loader_is_honoured_with_its_own_keys_and_splits(use, monkeypatch):
    def mine(format, name, folder):
        return toy_graphs(cfg.csbm.nodes) if format == "mine" else None

    monkeypatch.setitem(register.loader_dict, "mine", mine)
    for count in (10, 12):
        use(dataset__format="mine", dataset__name="toy", dataset__task="graph", csbm__nodes=count)
        assert load_corpus(cfg).num_graphs == count
        assert load_data(cfg)[1].test.tolist() == [8, 9]
    assert load_for_graphgym("mine", "toy", "") is None
    cfg.rwse.steps = 2
    assert create_loader()[2].dataset[0].pestat_RWSE.shape == (3, 2)


def test_beside_a_loader_that_claims_every_format(use, monkeypatch):
    theirs = toy_graphs()

    def graphgps(format, name, folder):
        if format != "PyG-TUDataset":
            raise ValueError(f"Unknown data format: {format}")
        return theirs

    monkeypatch.setitem(register.loader_dict, "custom_master_loader", graphgps)
    use()
    assert next(iter(register.loader_dict.values())) is load_for_graphgym
    assert load_for_graphgym("PyG-TUDataset", "MUTAG", "") is theirs
    assert load_for_graphgym("PyG", "CSBM", cfg.dataset.dir)[0].num_nodes == 80
    assert load_for_graphgym("theirs", "CSBM", "") is None
    assert load_for_graphgym("PyG", "unheard-of", "") is None


@pytest.mark.parametrize(
    "keys",
    [
        {"gnn__head": "ledf"},
        {"dataset__task": "link_pred"},
        {"dataset__name": "DigitGraphs", "rewire__method": "dtps", "dtps__k": 1},
    ],
    ids=["node", "link", "graph"],
)
def test_stock_graphgym_trains_on_what_we_load(use, keys):
    use(**keys)
    split = load_data(cfg)[1]
    loaders = create_loader()
    model = create_model()
    for part, loader in zip(("train", "val", "test"), loaders, strict=True):
        batch = next(iter(loader))
        batch.split = part
        pred, y = model(batch)
        assert compute_loss(pred, y)[0].isfinite()
        count = len(loader.dataset) if cfg.dataset.task == "graph" else len(y)
        assert count == len(getattr(split, part))


def test_stock_seeds_walk_through_the_folds_of_whole_graphs(use):
    tested = []
    for seed in (1, 2, 3):
        use(dataset__name="DigitGraphs", dataset__split_mode="cv-kfold-3", seed=seed)
        dataset = load_for_graphgym("PyG", "DigitGraphs", cfg.dataset.dir)
        tested += dataset._data.pop("test_graph_index").tolist()
    assert sorted(tested) == list(range(1797))
    del dataset._data.train_graph_index, dataset._data.val_graph_index
    first = Batch.from_data_list([dataset[i] for i in range(3)]).edge_index
    assert torch.equal(first, load_data(cfg)[0].data.edge_index[:, : first.size(1)])
