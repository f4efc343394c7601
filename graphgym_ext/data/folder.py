"""A folder of node, edge and graph tables, read as a corpus."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.utils import cumsum

from graphgym_ext.data.columns import label_columns, read_features, read_labels
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.table import Table, column_name, read_table
from graphgym_ext.data.text import Reading
from graphgym_ext.errors import InputError, suggest

_REQUIRED = {"nodes": ("id",), "edges": ("source", "target"), "graphs": ("id",)}
_TEXTUAL = ("id", "source", "target", "graph", "label", "split")


def read_folder(paths: dict[str, Path], reading: Reading, like: dict[str, Any] | None) -> Corpus:
    """Reads tables by their role. With a trained model's schema, ``like``, labels are skipped."""
    ignored = set(map(column_name, reading.ignore_columns))
    categories = set(map(column_name, reading.category_columns))
    tables, seen = {}, set()
    for role, path in paths.items():
        table = read_table(path, _REQUIRED[role], {*_TEXTUAL, *categories}, reading.encodings)
        seen.update(table.cells)
        unused = list(ignored.intersection(table.cells).difference(_REQUIRED[role]))
        tables[role] = Table(path, table.cells.drop(columns=unused))
    if like is None and (unknown := sorted((ignored | categories) - seen)):
        name = unknown[0]
        raise InputError(f"The config lists {name!r}, which no table has. {suggest(name, seen)}")
    nodes, edges, graphs = tables["nodes"], tables["edges"], tables.get("graphs")
    if len(nodes) == 0:
        raise InputError(f"{nodes.path} has a header but no rows.")

    if reading.task == "graph" and "graph" not in nodes:
        raise InputError(f"{nodes.path} has no column 'graph', which dataset.task: graph needs.")
    graph, graph_ids = _graph_of_nodes(nodes, graphs)
    order = np.argsort(graph, kind="stable")
    graph, nodes = graph[order], Table(nodes.path, nodes.cells.iloc[order])
    ends = _ends_of_edges(nodes, edges, graph)
    totals = nodes.text("id").str.fullmatch(r"(grand )?totals?:?|sum", case=False).to_numpy(bool)
    alone = np.bincount(ends.ravel(), minlength=len(nodes)) == 0
    nodes.refuse(totals & alone, "id", "has no edges, and looks like a row of totals. Delete it.")
    order = np.argsort(graph[ends[0]], kind="stable")
    edges = Table(edges.path, edges.cells.iloc[order])

    corpus = Corpus(Data(), {"x": cumsum(torch.from_numpy(np.bincount(graph)))})
    values, columns = {"edge_index": torch.from_numpy(ends[:, order])}, {}
    for key, table, reserved in (
        ("x", nodes, ("id", "graph", "split", *label_columns(nodes))),
        ("edge_attr", edges, ("source", "target", "graph")),
    ):
        if key == "edge_attr" and {"label", "split"} & set(table.cells):
            raise InputError(
                f"{table.path}: labels and splits of edges are not supported. Rename the column "
                "to make it a feature, or list it in dataset.ignore_columns."
            )
        wanted = None if like is None else like["columns"].get(key)
        values[key], columns[key] = read_features(table, reserved, categories, wanted)
    corpus = corpus.with_values(**values)

    names: dict[str, Any] = {"columns": columns, "ids": nodes.text("id").tolist()}
    names |= {"ids": graph_ids} if reading.task == "graph" else {"graph_ids": graph_ids}
    if like is None and reading.task in ("node", "graph"):
        labelled = _labelled_table(reading.task, nodes, graphs)
        labels = read_labels(labelled, reading.regression, reading.missing_label)
        corpus = corpus.with_values(y=labels.y)
        if reading.task == "graph":
            corpus.slices["y"] = torch.arange(len(labelled) + 1)
        names |= {"class_names": labels.names, "parts": labels.parts}
    return Corpus(corpus.data, corpus.slices, **names)


def read_pairs(path: Path, corpus: Corpus, reading: Reading) -> torch.Tensor:
    """Reads a table like edges.csv as ``[2, pairs]`` nodes of a corpus."""
    cells = pd.DataFrame({"id": corpus.ids or range(corpus.num_nodes)})
    graph = corpus.batch.numpy()
    if corpus.graph_ids is not None:
        cells["graph"] = np.array(corpus.graph_ids, dtype=object)[graph]
    pairs = read_table(path, _REQUIRED["edges"], _TEXTUAL, reading.encodings)
    if len(pairs) == 0:
        raise InputError(f"{path} has a header but no rows.")
    return torch.from_numpy(_ends_of_edges(Table(Path(corpus.name), cells), pairs, graph))


def _labelled_table(task: str, nodes: Table, graphs: Table | None) -> Table:
    if task == "node":
        if not label_columns(nodes):
            other = "link_pred" if graphs is None else "graph"
            raise InputError(
                f"{nodes.path} has no column 'label'. Add it, or set dataset.task to {other}."
            )
        return nodes
    if graphs is None or not label_columns(graphs):
        raise InputError(f"{nodes.path.parent} needs a graphs.csv with columns id and label.")
    if "split" in nodes and "split" not in graphs:
        raise InputError(f"{nodes.path}: in a graph task, 'split' belongs in {graphs.path.name}.")
    if extra := sorted(set(graphs.cells) - {"id", "split", *label_columns(graphs)}):
        raise InputError(
            f"{graphs.path}: graphs have no features of their own. Move {extra} to the nodes, or "
            "list them in dataset.ignore_columns."
        )
    return graphs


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
    cause = f"is an unknown node: {nodes.path.name} has no such id{' in that graph' * scoped}."
    for end, column in zip(ends, ("source", "target"), strict=True):
        edges.refuse(end < 0, column, cause)
    edges.refuse(graph[ends[0]] != graph[ends[1]], "target", "is in another graph than its source.")
    return ends.astype(np.int64)
