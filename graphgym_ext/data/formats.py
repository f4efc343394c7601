"""Opening the files that hold tables. Libraries read the formats."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import fsspec.compression
import networkx as nx
import pandas as pd

from graphgym_ext.data import files, parsing
from graphgym_ext.data.names import column_name, find_roles
from graphgym_ext.data.table import Table
from graphgym_ext.data.text import Reading, decode
from graphgym_ext.errors import InputError, require

_DAMAGE = (ValueError, LookupError, OSError, EOFError, csv.Error, pd.errors.ParserWarning)
_DAMAGE += (zlib.error, lzma.LZMAError, zipfile.BadZipFile, ParseError, nx.NetworkXError)  # type: ignore[assignment]
_NETWORKS = {".graphml": nx.read_graphml, ".gexf": nx.read_gexf, ".gml": nx.read_gml}


def read_tables(paths: dict[str, Path], reading: Reading) -> dict[str, Table]:
    """Reads files by the kind of table that they hold. A ``whole`` one is asked what it holds."""
    if "whole" not in paths:
        return {kind: read_table(path, kind, reading) for kind, path in paths.items()}
    path = paths["whole"]
    with _naming(path):
        if files.format_of(path) in _NETWORKS:
            return _read_network(path, reading)
        if files.format_of(path) == ".xlsx" and (sheets := files.by_kind(_sheets(path), path)):
            return {
                kind: parsing.from_text(path / sheet, _text(path, sheet), kind, reading)
                for kind, sheet in sheets.items()
            }
    kind = "molecules" if holds_molecules(path, reading) else "edges"
    table = read_table(path, kind, reading)
    if table.spelt.get("source") == "_start" and "_id" in table:
        return _divide_neo4j(table)
    return {kind: table}


def read_table(path: Path, kind: str, reading: Reading) -> Table:
    with _naming(path):
        if files.format_of(path) == ".parquet":
            require("pyarrow", "parquet")
            cells = pd.read_parquet(path, dtype_backend="numpy_nullable")
            return parsing.from_frame(path, cells, kind, reading)
        sheet = _only_sheet(path, kind) if files.format_of(path) == ".xlsx" else None
        return parsing.from_text(path, _text(path, sheet, reading), kind, reading)


def holds_molecules(path: Path, reading: Reading) -> bool:
    """Tells whether a table's header names SMILES, without reading all of it."""
    format = files.format_of(path)
    with _naming(path):
        if format == ".parquet":
            names = require("pyarrow.parquet", "parquet").read_schema(path).names
            return find_roles("molecules", list(map(column_name, names)), reading) is not None
        if format == ".xlsx":
            text = _text(path, _sheets(path)[0], rows=100)
        elif format in files.TEXT:
            text = decode(_bytes(path, 2**20), reading.encodings, errors="replace")
        else:
            return False
    return parsing.find_header("\n".join(text.splitlines()), "molecules", reading) is not None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def _bytes(path: Path, most: int) -> bytes:
    with path.open("rb") as raw:
        unpack = fsspec.compression.compr[fsspec.utils.infer_compression(path.name.lower())]
        return unpack(raw, mode="rb").read(most)


def _text(
    path: Path, sheet: str | None, reading: Reading | None = None, rows: int | None = None
) -> str:
    if sheet is not None:
        options: Any = {"header": None, "dtype": object, "keep_default_na": False, "nrows": rows}
        return pd.read_excel(path, sheet, **options).to_csv(header=False, index=False)
    raw = _bytes(path, files.MAX_TEXT_BYTES + 1)
    files.check_size(path, len(raw))
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
        raise InputError(f"{path} is a workbook, archive or Parquet file. Give it that suffix.")
    return decode(raw, (reading or Reading()).encodings)


def _sheets(path: Path) -> list[str]:
    require("openpyxl", "excel")
    with zipfile.ZipFile(path) as archive:
        files.check_size(path, sum(member.file_size for member in archive.infolist()))
    with pd.ExcelFile(path) as book:
        return list(map(str, book.sheet_names))


def _only_sheet(path: Path, kind: str) -> str:
    sheets = _sheets(path)
    filled = [sheet for sheet in sheets if _text(path, sheet, rows=100).strip()] or sheets[:1]
    if len(filled) > 1 and kind not in files.by_kind(filled, path):
        raise InputError(f"{path} has the sheets {filled}. Keep one, or name one {kind!r}.")
    return files.by_kind(filled, path).get(kind, filled[0])


def _read_network(path: Path, reading: Reading) -> dict[str, Table]:
    options = {"label": "id"} if files.format_of(path) == ".gml" else {}
    with fsspec.open(str(path.resolve()), compression="infer") as file:
        graph = _NETWORKS[files.format_of(path)](file, **options)
    node, edge = (graph.graph.get(f"{kind}_default", {}) for kind in ("node", "edge"))
    rows = {
        "nodes": [node | values | {"id": name} for name, values in graph.nodes(data=True)],
        "edges": [
            edge | values | {"source": source, "target": target}
            for source, target, values in graph.edges(data=True)
        ],
    }
    frames = {kind: pd.DataFrame(rows[kind]).drop(columns="viz", errors="ignore") for kind in rows}
    if not rows["edges"]:
        frames["edges"] = pd.DataFrame(columns=["source", "target"])
    return {kind: parsing.from_frame(path, frames[kind], kind, reading) for kind in frames}


def _divide_neo4j(table: Table) -> dict[str, Table]:
    """APOC writes nodes and relationships as rows of one table."""
    is_edge = (table.text("source") != "").to_numpy(bool)
    nodes, edges = (
        table.rows(rows).cells.dropna(axis=1, how="all") for rows in (~is_edge, is_edge)
    )
    nodes = nodes.rename(columns={"id": "other id", "_id": "id"})
    return {"nodes": Table(table.path, nodes), "edges": Table(table.path, edges, table.spelt)}
