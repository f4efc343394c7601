"""Whose split is used, and what a drawn one keeps apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import resolve
from graphgym_ext.errors import InputError

CONFIGS = Path(__file__).parents[2] / "configs"
PARTS = ("train", "val", "test")


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        (None, {"dataset__split": [0.5, 0.1, 0.4]}),
        ({"dataset.split": [0.5, 0.1, 0.4]}, {}),
        ({"extends": str(CONFIGS / "demo/nodes.yaml")}, {}),
        ({"extends": str(CONFIGS / "adc/base.yaml"), "dataset.task": "node"}, {}),
        (CONFIGS / "demo/nodes.yaml", {}),
    ],
)
def test_the_users_split_wins_over_shares_and_inherited_modes(tables, train, config, keys):
    own = tables()
    run = train(own.save(nodes=own.nodes.assign(split=own.parts)), 1, config=config, **keys)
    assert run.table["split"].tolist() == own.parts.tolist()
    assert "your own" in run.said


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        (None, {"dataset__split_mode": "random"}),
        ({"dataset.split_mode": "cv-kfold-10"}, {}),
        (None, {"dataset__split": [0.8, 0.1, 0.1], "dataset__redraw_split": True}),
    ],
)
def test_an_explicit_key_redraws_it(tables, train, config, keys):
    own = tables()
    run = train(own.save(nodes=own.nodes.assign(split=own.parts)), 1, config=config, **keys)
    assert run.sizes == [240, 30, 30] and "in place of your own" in run.said
    stored = train(config=run.folder / "config.yaml", epochs=1)
    assert stored.record["id"] == run.record["id"]


@pytest.mark.parametrize(
    "names",
    [
        ("train_mask", "val_mask", "test_mask"),
        ("is_train", "is_valid", "is_test"),
        ("Train", "Dev", "Test"),
        "Set",
    ],
)
def test_split_columns_are_no_features(tables, train, names):
    own = tables()
    plain = train(own.save("plain", own.nodes.assign(split=own.parts)))
    masks = {name: own.parts == part for name, part in zip(names, PARTS, strict=True)}
    run = train(own.save(nodes=own.nodes.assign(**{names: own.parts} if names == "Set" else masks)))
    assert run.curves().equals(plain.curves())


@pytest.mark.parametrize("form", ["{}_idx", "idx_{}", "{}_index", "{}_mask", "{}", "split"])
@pytest.mark.parametrize("holder", ["npz", "pt", "memory"])
def test_splits_in_arrays(tables, train, form, holder):
    own = tables()
    arrays = {"x": own.x, "y": own.y, "edge_index": own.ends}
    for name, part in zip(("train", "valid", "test"), PARTS, strict=True):
        chosen = own.parts == part
        arrays[form.format(name)] = chosen if "mask" in form else np.flatnonzero(chosen)
    if form == "split":
        holder, arrays["split"] = "npz", own.parts
    if holder == "npz":
        np.savez("g.npz", **arrays)
    else:
        graph = Data(**{key: torch.tensor(value) for key, value in arrays.items()})
        torch.save(graph, "g.pt")
    run = train(data=graph, epochs=1) if holder == "memory" else train(f"g.{holder}", 1)
    assert run.table["split"].tolist() == own.parts.tolist()


@pytest.mark.parametrize(("part", "sizes"), [("train", [180, 60, 60]), ("test", [216, 24, 60])])
def test_one_mask_alone_is_kept(tables, train, part, sizes):
    own = tables()
    mask = {f"{part}_mask": own.parts == part}
    np.savez("g.npz", x=own.x, y=own.y, edge_index=own.ends, **mask)
    for name in ("g.npz", own.save(nodes=own.nodes.assign(**mask))):
        run = train(name, 1)
        assert run.sizes == sizes and ((run.table["split"] == part) == (own.parts == part)).all()


@pytest.mark.parametrize("shares", [[0.8, 0.1, 0.1], [0.7, 0.1, 0.2]])
def test_shares_mean_the_same_whatever_their_value(shares):
    for base in ({"dataset.name": "Cora"}, read_yaml(CONFIGS / "ledf/base.yaml")):
        assert resolve(base, {"dataset.split": shares})["dataset"]["split_mode"] == "random"
    child = read_yaml({"extends": str(CONFIGS / "ledf/base.yaml"), "dataset.split": shares})
    assert resolve(child)["dataset"]["split_mode"] == "random"
    both = {"dataset.split": shares, "dataset.split_mode": "standard"}
    assert resolve(both)["dataset"]["split_mode"] == "standard"


def test_by_time(tables, train):
    own = tables()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(own.rng.integers(40, size=300), "D")
    run = train(own.save(nodes=own.nodes.assign(joined=days)), 1, dataset__time_column="Joined")
    span = pd.Series(days).groupby(run.table["split"]).agg(["min", "max"])
    assert span["max"]["train"] < span["min"]["val"] <= span["max"]["val"] < span["min"]["test"]
    assert abs(run.sizes[0] - 240) < 10 and "joined" not in run.said
    own.save(nodes=own.nodes.assign(joined=days.strftime("%d/%m/%Y")))
    with pytest.raises(InputError, match=r"row 2: joined .* nor a date"):
        train("own", dataset__time_column="joined")


def test_links_by_time_and_by_the_users_split(tables, train):
    own = tables()
    edges = own.edges[own.ends[0] < own.ends[1]].drop_duplicates()
    edges = edges.assign(when=np.arange(len(edges)))
    late = set(map(frozenset, edges[["source", "target"]].to_numpy()[-40:]))
    parts = np.repeat(PARTS, [len(edges) - 80, 40, 40])
    for table, keys in [
        (edges, {"dataset__time_column": "when"}),
        (edges.drop(columns="when").assign(split=parts), {}),
    ]:
        out = train(own.save(edges=table), 1, dataset__task="link_pred", **keys).table
        tested = out.query("split == 'test'")[["source", "target"]].to_numpy()
        assert late <= set(map(frozenset, tested))


@pytest.mark.parametrize("mode", ["random", "cv-stratifiedkfold-5", "cv-kfold-4"])
def test_by_group(tables, train, mode):
    own = tables()
    nodes = own.nodes.assign(clinic=[f"c{i}" for i in own.rng.integers(30, size=300)])
    run = train(own.save(nodes=nodes), 1, dataset__group_column="clinic", dataset__split_mode=mode)
    assert (run.table["split"].groupby(nodes["clinic"]).nunique() == 1).all()
    assert "30 groups of clinic" in run.said and min(run.sizes) >= 15


@given(st.lists(st.integers(1, 60), min_size=3, max_size=50), st.integers(0, 99), st.booleans())
def test_groups_are_never_cut_and_no_part_is_empty(sizes, seed, shuffle):
    from graphgym_ext.data.groups import divide

    rng = np.random.RandomState(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    labels = rng.randint(3, size=len(groups))
    parts = divide(groups, labels, [0.6, 0.2, 0.2], rng if shuffle else None, "groups")
    assert sorted(np.concatenate(parts)) == list(range(len(groups))) and all(map(len, parts))
    assert sum(len(set(groups[part])) for part in parts) == len(sizes)
    assert abs(len(parts[0]) - 0.6 * len(groups)) <= 3 * max(sizes)


def copied_graphs(kinds=60, copies=5):
    """Random labels, and copies whose nodes come in another order."""
    torch.manual_seed(0)
    path = torch.tensor([[0, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4, 0, 1, 2, 3]])
    graphs = []
    for x, y in zip(torch.randn(kinds, 5, 8), torch.randint(2, (kinds, 1)), strict=True):
        for order in (torch.randperm(5) for _ in range(copies)):
            graphs.append(Data(x=x[order], edge_index=order.argsort()[path], y=y))
    return graphs


@pytest.mark.parametrize("mode", ["standard", "cv-stratifiedkfold-5"])
def test_copies_of_a_graph_stay_together(train, mode):
    torch.save(copied_graphs(), "g.pt")
    run = train("g.pt", 1, dataset__task="graph", dataset__split_mode=mode)
    assert (run.table["split"].groupby(np.arange(300) // 5).nunique() == 1).all()
    assert "60 distinct graphs" in run.said and "have a copy" not in run.said


def test_copies_in_a_split_that_stays_are_counted_in_the_report(train, cli):
    run = train(data=copied_graphs(), epochs=1, dataset__group_column="none")
    table = run.table.assign(kind=np.arange(300) // 5)
    copied = table.query("split == 'test'")["kind"].isin(table.query("split == 'train'")["kind"])
    assert cli("report", run.folder)[0] == 0
    for text in (run.said, (run.folder / "report.html").read_text()):
        assert f"{copied.sum()} of its 30 test graphs have a copy in training" in text


def test_published_folds_stay_and_their_copies_are_counted(train, real_data):
    keys = {"dataset__dir": str(real_data("IMDB-BINARY")), "dataset__split_mode": "cv-kfold-10"}
    run = train(epochs=1, dataset__name="IMDB-BINARY", **keys)
    assert run.sizes == [800, 100, 100] and "test graphs have a copy in training" in run.said


def test_non_edges_of_a_graph_with_two_sides_join_those_sides(train):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": rng.permutation(400), "is_item": np.arange(400) // 200})
    ends = np.stack([rng.integers(200, size=2000), rng.integers(200, 400, size=2000)])
    ends = nodes["id"].to_numpy()[np.where(rng.random(2000) < 0.5, ends, ends[::-1])]
    Path("own").mkdir()
    nodes.to_csv("own/nodes.csv", index=False)
    pd.DataFrame(ends.T, columns=["source", "target"]).to_csv("own/edges.csv", index=False)
    keys = {"model__edge_decoding": "concat", "gnn__layers_post_mp": 2}
    run = train("own", 40, 3, dataset__task="link_pred", **keys)
    side = dict(zip(nodes["id"].astype(str), nodes["is_item"], strict=True))
    assert (run.table["source"].map(side) != run.table["target"].map(side)).all()
    assert run.test == pytest.approx(0.5, abs=0.05)


def test_a_few_edges_within_a_side_do_not_hide_the_sides(train):
    rng = np.random.default_rng(0)
    ends = np.stack([rng.integers(200, size=2000), rng.integers(200, 400, size=2000)])
    ends[1, :30] = rng.integers(200, size=30)
    np.savez("g.npz", edge_index=ends)
    table = train("g.npz", 1, dataset__task="link_pred").table
    assert ((table["source"] < 200) != (table["target"] < 200)).mean() > 0.97


def test_an_inductive_split_may_not_cut_through_a_graph(tables, train):
    own = tables()
    with pytest.raises(InputError, match="cuts through graph 0"):
        train(own.save(nodes=own.nodes.assign(split=own.parts)), dataset__transductive=False)
