"""What becomes of the user's features, labels and weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch_geometric import nn
from torch_geometric.data import Data

from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import SparseFeatures

LEDF = {"extends": str(Path(__file__).parents[2] / "configs/ledf/base.yaml")}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", np.arange(300)),
        ("serial", 1000 + 3 * np.arange(300)),
        ("customer_id", np.arange(300) ** 2),
        ("handle", [f"user {i}" for i in range(300)]),
    ],
)
def test_row_numbers_and_ids_are_no_features(tables, train, name, values):
    own = tables(signal=0)
    nodes = own.nodes.sort_values("label")
    run = train(own.save(nodes=nodes.assign(**{name: values})))
    assert run.curves().equals(train(own.save("plain", nodes)).curves())
    assert f"Not node features: {name.lower()}" in run.said


def test_row_numbers_in_an_array_and_the_key_that_keeps_a_column(tables, train):
    own = tables(600, signal=0)
    y, numbers = np.sort(own.y), np.arange(600)
    np.savez("g.npz", x=np.c_[numbers, own.x], y=y, edge_index=own.ends)
    assert train("g.npz", 30, 3).test < 0.45
    own.save(nodes=own.nodes.assign(label=y, rank=numbers))
    assert train("own", 60, model__type="mlp", dataset__feature_columns=["rank"]).test > 0.7


@pytest.mark.parametrize("rare", ["fraud", "spam"])
def test_the_rarer_text_is_the_positive_class(tables, train, rare):
    own = tables(1000)
    labels = np.where(own.x[:, 0] + own.rng.normal(size=1000) > 2.5, rare, "ok")
    own.save(nodes=own.nodes.assign(label=labels))
    for positive, keys in [(rare, {}), ("ok", {"dataset__positive_class": "OK"})]:
        run = train("own", 20, metric_best="ap", **keys)
        tested = run.table["split"] == "test"
        scores = run.table[f"prob_{positive}"][tested]
        expected = metrics.average_precision_score(labels[tested] == positive, scores)
        assert run.test == pytest.approx(expected, abs=1e-4)
        assert f"The positive class is {positive}" in run.said


@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_are_those_of_the_training_part(tables, train, classes):
    own = tables()
    y = own.rng.choice(classes, 300, p=[0.9, 0.1] if classes == 2 else [0.7, 0.2, 0.1])
    run = train(own.save(nodes=own.nodes.assign(label=y)), model__class_weights="balanced")
    table = run.table
    weights = 1 / np.bincount(y[table["split"] == "train"])
    rows = table["split"] == "val"
    expected = metrics.log_loss(
        y[rows], table.filter(like="prob_")[rows], sample_weight=weights[y[rows]]
    )
    assert run.curves("val")["loss"][run.record["best_epoch"]] == pytest.approx(expected, rel=1e-4)


def test_targets_are_scaled_and_answers_are_in_the_users_units(tables, train):
    own = tables()
    price = (3e5 + 5e4 * own.nodes["f0"]).round()
    run = train(
        own.save(nodes=own.nodes.assign(label=price)),
        150,
        dataset__task_type="regression",
        model__type="mlp",
        gnn__layers_mp=1,
        optim__base_lr=0.1,
    )
    errors = (run.table["prediction"] - price).abs()[run.table["split"] == "test"]
    assert run.test == pytest.approx(errors.mean(), rel=1e-4)
    assert run.test < 0.2 * (price - price.mean()).abs().mean()
    with pytest.raises(InputError, match="task_type to regression"):
        train("own")


def test_a_column_in_large_units_drowns_nothing(tables, train):
    own = tables(600, signal=2)
    income = own.rng.normal(5e4, 2e4, 600).round()
    own.save(nodes=own.nodes.assign(income=income))
    assert train("own", 40, model__type="mlp").test > 0.8
    edges = train("own", 1, config=LEDF).done.trained().corpus.data.edge_index_rewired.numpy()
    assert (own.y[edges[0]] == own.y[edges[1]]).mean() > 0.6  # The given edges have a third.


def test_bags_of_words_stay_sparse_and_flags_stay_as_they_are(tables, train):
    own = tables()
    words = own.rng.poisson(0.05, (300, 100))
    np.savez("g.npz", x=np.c_[words, words > 0, own.x[:, 0] * 1e4], y=own.y, edge_index=own.ends)
    x = train("g.npz", 1).done.trained().batch().x
    assert isinstance(x, SparseFeatures) and x[:, -1].std() == pytest.approx(1, abs=0.1)
    assert ((x[:, :100] != 0).numpy() == (words > 0)).all()
    assert (x[:, 100:200].numpy() == (words > 0)).all()


@pytest.mark.parametrize("mark", ["", "NA", "nan"])
def test_gaps_are_filled_from_training_and_marked(tables, train, mark):
    own = tables()
    gap = own.rng.random(300) < 0.1
    f1 = own.nodes["f1"] + 100 * (own.parts != "train")
    run = train(
        own.save(nodes=own.nodes.assign(f1=f1.astype(object).mask(gap, mark), split=own.parts))
    )
    x = run.done.trained().corpus.data.x
    assert x[gap, 1].abs().max() < 1e-5 and x[:, 6].tolist() == gap.tolist()
    assert f"{gap.sum()} in f1" in run.said


@pytest.mark.parametrize(
    "keys",
    [
        *({"gnn__layer_type": f"{name}conv"} for name in ("gcn", "sage", "gin", "gat", "general")),
        *(
            {"model__type": name}
            for name in ("gcn", "gin", "gat", "appnp", "gcnii", "jknet", "irc")
        ),
        {"model__type": "ndls", "ndls__steps": 4},
        {"model__type": "mlp", "gnn__head": "ledf", "dtps__k": 1},
        {"gnn__layer_type": "generaledgeconv", "gnn__normalize_adj": True},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
def test_weights_are_used(tables, train, keys):
    own = tables(signal=0.5)
    ends = own.rng.integers(300, size=(2, 4000))
    weight = np.where(own.y[ends[0]] == own.y[ends[1]], 1, 0.001)
    run = train(own.save(edges=own.links(*ends).assign(weight=weight)), 60, **keys)
    assert run.test > 0.85 and "weights are ignored" not in run.said


def test_what_cannot_use_weights_says_so(tables, train):
    own = tables()
    own.save(edges=own.edges.assign(weight=own.rng.random(900)))
    assert "Edge weights are ignored" in train("own", 1, gnn__agg="max").said
    own.save(edges=own.edges.assign(weight=-1))
    with pytest.raises(InputError, match="row 2: weight '-1' is negative"):
        train("own")
    assert "unweighted" in train("own", 1, dataset__weight_column="none").said


def test_repeated_edges_add_their_weights(tables, train):
    own = tables()
    edges = own.edges.query("source != target")
    edges = edges.assign(weight=own.rng.integers(1, 9, len(edges)))
    back = edges.rename(columns={"source": "target", "target": "source"})[:300]
    parts = pd.concat(
        [
            edges.assign(weight=1),
            edges[300:].eval("weight = weight - 1"),
            back.eval("weight = weight - 1"),
        ]
    )
    keys = {"gnn__layer_type": "gcnconv"}
    whole, pieces = (train(own.save(edges=table), **keys).curves() for table in (edges, parts))
    pd.testing.assert_frame_equal(whole, pieces, atol=1e-5)
    assert not whole.equals(train(own.save(edges=edges.assign(weight=1)), **keys).curves())


@pytest.mark.parametrize("norm", ["gcn", "sum", "mean"])
def test_weighted_operators_equal_pygs(norm):
    from graphgym_ext.ops.sparse import adjacency

    torch.manual_seed(0)
    edges = (torch.rand(9, 9) < 0.3).nonzero().T
    weight, x = torch.rand(edges.size(1)) + 0.1, torch.randn(9, 3)
    if norm == "gcn":
        expected = nn.APPNP(1, 0)(x, edges, weight)
    else:
        expected = nn.SimpleConv()(x, edges, weight)
        total = nn.SimpleConv()(torch.ones(9, 1), edges, weight)
        expected = expected / total.clamp(min=1e-9) if norm == "mean" else expected
    torch.testing.assert_close(adjacency(edges, 9, norm, weight=weight) @ x, expected)


@pytest.mark.parametrize(
    ("values", "keys", "classes"),
    [
        ([-2, -1, 0, 1, 2], {}, ["-2", "-1", "0", "1", "2"]),
        ([-1, 0, 1, 2], {}, ["0", "1", "2"]),
        ([-1, 0, 1], {}, None),
        ([-100, 0, 1, 2], {}, None),
        ([-1, 0, 1], {"dataset__missing_label": "empty"}, ["-1", "0", "1"]),
        ([-1, 0, 1], {"dataset__missing_label": "-1"}, ["0", "1"]),
    ],
)
def test_negative_classes(tables, train, values, keys, classes):
    own = tables()
    y = own.rng.choice(values, 300)
    np.savez("g.npz", x=own.x, y=y, edge_index=own.ends)
    if classes is None:
        with pytest.raises(InputError, match="may be a class or a missing label"):
            train("g.npz")
    else:
        run = train("g.npz", 1, **keys)
        assert [name[5:] for name in run.table.filter(like="prob_")] == classes
        assert sum(run.sizes) == np.isin(y.astype(str), classes).sum()


@pytest.mark.parametrize("where", ["file", "command"])
def test_directed_wins_over_an_inherited_key(tables, train, where):
    own = tables()
    config = LEDF | {"dataset.directed": True} if where == "file" else LEDF
    keys = {"dataset__directed": True} if where == "command" else {}
    trained = train(own.save(), 1, config=config, **keys).done.trained()
    assert trained.corpus.data.edge_index.tolist() == own.ends.tolist()
    start = torch.eye(300)[:, :3]
    reached = trained.model.ledf.stacks(start, trained.batch())["original"][1][:, 0].nonzero()
    assert set(reached[:, 0].tolist()) == {0, *own.ends[1][own.ends[0] == 0]}


def test_a_config_must_name_its_dataset(cli):
    Path("c.yaml").write_text("optim: {max_epoch: 1}")
    for words in (("train", "--cfg", "c.yaml", "--dry-run"), ("inspect", "c.yaml")):
        code, said = cli(*words)
        assert code == 2 and "No dataset is named" in said
    assert cli("train", "--cfg", "c.yaml", "--dry-run", "dataset.name", "Cora")[0] == 0


def test_normalised_rows_and_catalogue_data_stay_as_they_are(tables, train):
    own = tables()
    x = torch.nn.functional.normalize(torch.randn(300, 32), dim=1)
    graph = Data(x, torch.tensor(own.ends), y=torch.tensor(own.y))
    assert torch.equal(train(data=graph, epochs=1).done.trained().corpus.data.x, x)
    assert train(epochs=1, dataset__name="CSBM").done.trained().corpus.data.x.min() >= 0


def test_slips_in_a_category_make_no_new_one(tables, train):
    own = tables()
    city = own.rng.choice(["Zürich", "Oslo"], 300).astype(object)
    keys = {"dataset__category_columns": ["city"]}
    clean = train(own.save(nodes=own.nodes.assign(city=city)), **keys).curves()
    city[:3] = [city[0].upper(), f"{city[1]}.", f" {city[2]}"]
    assert train(own.save(nodes=own.nodes.assign(city=city)), **keys).curves().equals(clean)
