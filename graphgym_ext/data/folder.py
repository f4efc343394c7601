"""Tables of nodes, edges, graphs or molecules, read as a corpus."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.utils import cumsum

from graphgym_ext.data import labels, molecules
from graphgym_ext.data.columns import read_features, why_no_feature
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.formats import read_table
from graphgym_ext.data.names import column_name, is_label, key_roles
from graphgym_ext.data.table import Table
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, suggest


def from_tables(tables: dict[str, Table], reading: Reading, like: dict[str, Any] | None) -> Corpus:
    """Reads tables by their kind. With a trained model's schema, ``like``, labels are skipped."""
    if like is None:
        _check_names(tables, reading)
    ignored = set(map(column_name, reading.ignore_columns))
    for kind, table in tables.items():
        unused = {c for c in table.cells if {c, table.spelt.get(c)} & ignored}
        tables[kind] = table.without(unused.difference(key_roles(kind)))
        if len(table) == 0 and kind in ("nodes", "molecules"):
            raise InputError(f"{table.path} has a header but no rows.")
    if "molecules" in tables:
        corpus, table = molecules.from_table(tables["molecules"], reading)
        return corpus if like else _with_labels(corpus, table, reading)
    if "edges" not in tables:
        raise InputError(f"{next(iter(tables.values())).path.parent} has no sheet of edges.")
    edges, graphs = tables["edges"], tables.get("graphs")
    nodes = tables["nodes"] if "nodes" in tables else _nodes_of_edges(edges, reading, like)
    if reading.task == "graph" and "graph" not in nodes:
        raise InputError(
            f"{nodes.path} has no column 'graph', which dataset.task: graph needs. "
            "dataset.graph_column names another."
        )
    graph, graph_ids = _graph_of_nodes(nodes, graphs)
    order = np.argsort(graph, kind="stable")
    graph, nodes = graph[order], nodes.rows(order)
    ends = _ends_of_edges(nodes, edges, graph)
    _refuse_footers(nodes, np.bincount(ends.ravel(), minlength=len(nodes)) == 0)
    order = np.argsort(graph[ends[0]], kind="stable")
    edges = edges.rows(order)

    corpus = Corpus(Data(), {"x": cumsum(torch.from_numpy(np.bincount(graph)))})
    if reading.task == "graph":
        corpus = replace(corpus, ids=graph_ids)
    else:
        corpus = replace(corpus, ids=nodes.text("id").tolist(), graph_ids=graph_ids)
    if like is None and reading.task in ("node", "graph"):
        corpus = _with_labels(corpus, _labelled_table(nodes, graphs, reading), reading)
    elif like is None:
        every = torch.ones(len(edges), dtype=torch.bool)
        parts = labels.read_parts(edges, labels.split_columns(edges, reading), every)
        corpus = replace(corpus, edge_parts=parts, **_ordering(edges, every, reading))
    return _with_features(corpus, nodes, edges, torch.from_numpy(ends[:, order]), reading, like)


def read_pairs(path: Path, corpus: Corpus, reading: Reading) -> torch.Tensor:
    """Reads a table like edges.csv as ``[2, pairs]`` nodes of a corpus."""
    cells = pd.DataFrame({"id": corpus.ids or range(corpus.num_nodes)})
    graph = corpus.batch.numpy()
    if corpus.graph_ids is not None:
        cells["graph"] = np.array(corpus.graph_ids, dtype=object)[graph]
    pairs = read_table(path, "edges", reading)
    if len(pairs) == 0:
        raise InputError(f"{path} has a header but no rows.")
    return torch.from_numpy(_ends_of_edges(Table(Path(corpus.name), cells), pairs, graph))


def _check_names(tables: dict[str, Table], reading: Reading) -> None:
    seen = {name for table in tables.values() for name in (*table.cells, *table.spelt.values())}
    listed = (*reading.ignore_columns, *reading.category_columns, *reading.feature_columns)
    named = [name for _, name in reading.named if name not in ("none", "scaffold")]
    for name in sorted(set(map(column_name, (*listed, *named))) - seen):
        raise InputError(f"The config lists {name!r}, which no table has. {suggest(name, seen)}")


def _ordering_columns(reading: Reading) -> dict[str, str]:
    return {role: column_name(reading.column(role)) for role in ("time", "group")}


def _ordering(table: Table, known: torch.Tensor, reading: Reading) -> dict[str, Any]:
    """Returns the times and groups of a table's rows, as fields of a corpus."""
    found: dict[str, Any] = {}
    for role, column in _ordering_columns(reading).items():
        if column in table and role == "time":
            found["times"] = labels.read_times(table, column)
            table.refuse((found["times"].isnan() & known).numpy(), column, "is no time.")
        elif column in table:
            found |= {"groups": labels.read_groups(table, column, known), "grouped_by": column}
        elif column not in ("", "none", "scaffold"):
            raise InputError(f"dataset.{role}_column is {column!r}, which {table.path} lacks.")
    return found


def _with_features(
    corpus: Corpus,
    nodes: Table,
    edges: Table,
    edge_index: torch.Tensor,
    reading: Reading,
    like: dict[str, Any] | None,
) -> Corpus:
    edge_split = labels.split_columns(edges, reading)
    links = reading.task == "link_pred" and not reading.first_release
    if ("label" in edges and not edges.gaps("label").all()) or (edge_split and not links):
        raise InputError(
            f"{edges.path}: labels and splits of edges are not supported, but for the split of a "
            "link task. Rename the column to make it a feature, or list it in "
            "dataset.ignore_columns."
        )
    taken = ["graph", *_ordering_columns(reading).values()]
    own = labels.label_columns(nodes, reading) if reading.task == "node" and not like else []
    own += filter(is_label, nodes.cells) if reading.first_release else ()
    values, columns, categories, notes = {"edge_index": edge_index}, {}, {}, []
    for key, table, reserved in (
        ("x", nodes, ("id", *taken, *labels.split_columns(nodes, reading), *own)),
        ("edge_attr", edges, ("source", "target", *taken, *edge_split)),
    ):
        found = read_features(table, reserved, reading, like["columns"].get(key) if like else None)
        values[key], columns[key], categories[key] = found.values, found.names, found.categories
        if skipped := ", ".join(f"{name} ({why})" for name, why in found.skipped.items()):
            notes.append(f"Not {'node' if key == 'x' else 'edge'} features: {skipped}.")
    weighted = reading.column("weight") != "none" and not reading.first_release
    if weighted and "weight" in edges and (like or not edges.gaps("weight").all()):
        cause = "To read it only as a feature, set dataset.weight_column to none."
        weight = edges.numbers("weight", cause)
        edges.refuse(weight < 0, "weight", f"is negative. {cause}")
        values["edge_weight"] = torch.from_numpy(weight).float()
    corpus = corpus.with_values(**values)
    return replace(
        corpus, columns=corpus.columns | columns, categories=categories, notes=tuple(notes)
    )


def _with_labels(corpus: Corpus, table: Table, reading: Reading) -> Corpus:
    split = labels.split_columns(table, reading)
    columns = labels.label_columns(table, reading)
    if corpus.smiles is not None and not columns:
        taken = ("smiles", "id", *split, *_ordering_columns(reading).values())
        columns = molecules.label_columns(table.without(taken), reading)
    found = labels.read_labels(table, columns, reading)
    corpus = corpus.with_values(y=found.y)
    if reading.task == "graph":
        corpus.slices["y"] = torch.arange(len(table) + 1)
    return replace(
        corpus,
        class_names=found.names,
        columns=corpus.columns | {"y": columns},
        parts=labels.read_parts(table, split, found.known),
        **_ordering(table, found.known, reading),
    )


def _labelled_table(nodes: Table, graphs: Table | None, reading: Reading) -> Table:
    if reading.task == "node":
        if not labels.label_columns(nodes, reading):
            other = "link_pred" if graphs is None else "graph"
            raise InputError(
                f"{nodes.path} has no column 'label', only {list(nodes.cells)[:12]}. Name the one "
                f"to predict in dataset.label_columns, or set dataset.task to {other}."
            )
        return nodes
    if graphs is None or not (columns := labels.label_columns(graphs, reading)):
        raise InputError(f"{nodes.path.parent} needs a graphs.csv with columns id and label.")
    split = labels.split_columns(graphs, reading)
    if (misplaced := labels.split_columns(nodes, reading)) and not split:
        raise InputError(
            f"{nodes.path}: in a graph task, {misplaced} belongs in {graphs.path.name}."
        )
    rest = graphs.without(("id", *split, *columns, *_ordering_columns(reading).values()))
    if extra := sorted(c for c in rest.cells if not why_no_feature(graphs, c)):
        raise InputError(
            f"{graphs.path}: graphs have no features of their own. Move {extra} to the nodes, or "
            "list them in dataset.ignore_columns."
        )
    return graphs


def _nodes_of_edges(edges: Table, reading: Reading, like: dict[str, Any] | None) -> Table:
    if reading.task != "link_pred" and like is None:
        raise InputError(
            f"{edges.path} is read as a list of edges, which has no labels. Name a folder that "
            "holds a nodes.csv, or set dataset.task to link_pred. For molecules, name the column "
            "in dataset.smiles_column."
        )
    scope = {"graph": edges.text("graph")} if "graph" in edges else {}
    ends = [pd.DataFrame({"id": edges.keys(end)} | scope) for end in ("source", "target")]
    cells = pd.concat(ends)
    if not edges.cells.attrs.get("headed", True):
        first, rest = cells["id"].loc[cells.index[0]], cells["id"].drop(cells.index[0])
        if not (first.str.isdecimal().all() or first.isin(rest).any()):
            _refuse_header(edges)
    return Table(edges.path, cells.drop_duplicates())


def _refuse_header(edges: Table) -> None:
    first = [edges.text(end).iloc[0] for end in ("source", "target")]
    raise InputError(
        f"{edges.path} starts with {first}, which are neither nodes nor known names for source and "
        "target. Name the columns in dataset.source_column and dataset.target_column."
    )


def _refuse_footers(nodes: Table, alone: np.ndarray) -> None:
    totals = nodes.text("id").str.fullmatch(r"(grand )?totals?:?|sum", case=False).to_numpy(bool)
    nodes.refuse(totals & alone, "id", "has no edges, and looks like a row of totals. Delete it.")
    others = nodes.without(["id"]).rows(alone)
    if any(not is_label(column) and column != "split" for column in others.cells):
        blank = np.zeros(len(nodes), dtype=bool)
        blank[alone] = others.cells.isna().all(axis=1)
        nodes.refuse(blank, "id", "has no edges and no values, and looks like a remark. Delete it.")


def _index(table: Table, keys: pd.Series, advice: str = "") -> pd.Index:
    """Returns the keys of a table's ids as an index, once none is empty or repeated."""
    table.refuse(table.text("id") == "", "id", "")
    repeated = keys.duplicated()
    if repeated.any():
        first = keys.index[keys == keys[repeated].iloc[0]][0]
        table.refuse(repeated, "id", f"is repeated: row {first} has it too.{advice}")
    return pd.Index(keys)


def _graph_of_nodes(nodes: Table, graphs: Table | None) -> tuple[np.ndarray, list[str] | None]:
    if "graph" not in nodes:
        return np.zeros(len(nodes), dtype=np.int64), None
    keys = nodes.keys("graph")
    nodes.refuse(keys == "", "graph", "")
    if graphs is None:
        return pd.factorize(keys)[0], nodes.text("graph")[~keys.duplicated()].tolist()
    graph = _index(graphs, graphs.keys("id")).get_indexer(keys)
    nodes.refuse(graph < 0, "graph", f"is not an id in {graphs.path.name}.")
    unused = np.bincount(graph, minlength=len(graphs)) == 0
    graphs.refuse(unused, "id", f"has no nodes in {nodes.path.name}.")
    return graph, graphs.text("id").tolist()


def _ends_of_edges(nodes: Table, edges: Table, graph: np.ndarray) -> np.ndarray:
    """Returns ``[2, E]`` node positions. Ids may restart in each graph if edges name theirs."""
    scoped = "graph" in nodes and "graph" in edges

    def keys(table: Table, column: str) -> pd.Series:
        return table.keys("graph") + "\n" + table.keys(column) if scoped else table.keys(column)

    unscoped = "graph" in nodes and not scoped
    advice = f" If ids restart in each graph, give {edges.path.name} a 'graph' column." * unscoped
    index = _index(nodes, keys(nodes, "id"), advice)
    ends = np.stack([index.get_indexer(keys(edges, column)) for column in ("source", "target")])
    if not edges.cells.attrs.get("headed", True) and (ends[:, 0] < 0).all():
        _refuse_header(edges)
    cause = f"is an unknown node: {nodes.path.name} has no such id{' in that graph' * scoped}."
    for end, column in zip(ends, ("source", "target"), strict=True):
        edges.refuse(end < 0, column, cause)
    edges.refuse(graph[ends[0]] != graph[ends[1]], "target", "is in another graph than its source.")
    return ends.astype(np.int64)
