"""Datasets of the Open Graph Benchmark."""

import contextlib
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch_geometric.utils import to_undirected

from graphgym_ext import metrics
from graphgym_ext.data.arrays import allow_graphs
from graphgym_ext.data.convert import from_pyg, parts_from_indices, with_pairs
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.links import sample_non_edges
from graphgym_ext.data.ogb_package import import_ogb
from graphgym_ext.errors import InputError

_FAMILIES = {"ogbn": "Node", "ogbg": "Graph", "ogbl": "Link"}


def load_ogb(root: str, name: str, redo: bool = False) -> Corpus:
    """Loads an ogbn, ogbg or ogbl dataset with its official split. ``redo`` processes it anew."""
    family = _FAMILIES[name[:4]]
    module = import_ogb(f"ogb.{family.lower()}proppred")
    # A failed download leaves empty folders, which ogb would take for an old release.
    with contextlib.suppress(OSError):
        Path(root, name.replace("-", "_"), "raw").rmdir()
        Path(root, name.replace("-", "_")).rmdir()
    if redo and any(Path(root, name.replace("-", "_")).glob("raw/*")):
        for file in ("geometric_data_processed.pt", "pre_transform.pt", "pre_filter.pt"):
            Path(root, name.replace("-", "_"), "processed", file).unlink(missing_ok=True)
    with allow_graphs(), contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        try:
            dataset = getattr(module, f"Pyg{family}PropPredDataset")(name, root)
        except ValueError as error:
            raise InputError(" ".join(str(error).split())) from error
        except EOFError as error:
            raise InputError(
                f"ogb asks a question before it fetches {name}. Run once with --workers 0, in a "
                "terminal, to answer it."
            ) from error
        split = dataset.get_edge_split() if family == "Link" else dataset.get_idx_split()
    train, val, test = (split[part] for part in ("train", "valid", "test"))
    corpus = replace(from_pyg(dataset), metric=metrics.FROM_OGB.get(dataset.eval_metric, ""))
    if family == "Link":
        return _with_links(corpus, train, [val, test])
    if name == "ogbn-arxiv":
        # As in GraphGym and in OGB's baselines, a citation counts in both directions.
        corpus = corpus.with_values(edge_index=to_undirected(corpus.data.edge_index))
    return replace(corpus, parts=parts_from_indices([train, val, test], len(corpus.data.y)))


def _with_links(corpus: Corpus, train: dict, held_out: list[dict]) -> Corpus:
    if any("edge_neg" not in part for part in held_out):
        raise InputError("Only OGB link datasets that list their negative pairs are supported.")
    edges = train["edge"].T
    others = sample_non_edges(corpus, edges, np.random.RandomState(0))
    signed = [(edges, others), *((part["edge"].T, part["edge_neg"].T) for part in held_out)]
    labels = [torch.cat([torch.ones(a.size(1)), torch.zeros(b.size(1))]) for a, b in signed]
    return with_pairs(corpus, [torch.cat(pair, dim=1) for pair in signed], labels)
