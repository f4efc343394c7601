"""A dataset's sizes, and what rewiring does to its homophily."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import coalesce, scatter, to_undirected

from graphgym_ext.analysis.charts import Findings, bars, histograms
from graphgym_ext.components import rewiring
from graphgym_ext.config.dataset import scales
from graphgym_ext.config.tree import Config
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.fitting import Fit
from graphgym_ext.errors import InputError
from graphgym_ext.ops.features import packed_rows
from graphgym_ext.runner.loader import load_corpus, load_data
from graphgym_ext.transforms.dtps import SIMILARITIES

MAX_CLASSES = 50


def describe(config: Config) -> Findings:
    """Describes a config's dataset."""
    corpus = load_corpus(config)
    if corpus.own and corpus.task != "link_pred":  # As DTPS would see it: filled and scaled.
        with suppress(InputError):  # Too few labels for a split.
            fit = load_data(config)[0].fit or Fit()
            corpus = replace(fit, mean_weight=None).apply(corpus)
    x, edge_index, y = corpus.data.x, corpus.data.edge_index, corpus.data.y
    figures: dict[str, float] = {
        "graphs": corpus.num_graphs,
        "nodes": corpus.num_nodes,
        "edges": edge_index.size(1),
        "features": corpus.dim_in,
    }
    entries = (packed_rows(x) or (x, x))[1]
    figures["share of features that are not zero"] = int(entries.count_nonzero()) / x.numel()
    sign = ", a sign that LSC ignores" * (not scales(config, "features"))
    figures[f"share of features that are negative{sign}"] = int((entries < 0).sum()) / x.numel()
    degree = edge_index[1].bincount(minlength=corpus.num_nodes)
    charts = {"degrees": histograms({"nodes": degree}, "Degrees", "incoming edges")}
    if corpus.num_graphs > 1:
        sizes = corpus.slices["x"].diff()
        figures["nodes of the largest graph"] = int(sizes.max())
        charts["graph_sizes"] = histograms({"graphs": sizes}, "Graph sizes", "nodes")
    if not has_classes(corpus):
        return figures, charts

    names = corpus.class_names or []
    figures["classes"] = len(names)
    counts = y[y >= 0].bincount(minlength=len(names))
    largest = counts.argsort(descending=True, stable=True)[:MAX_CLASSES].tolist()
    charts["classes"] = bars({names[c]: int(counts[c]) for c in largest}, "Classes", "labels")
    if corpus.task == "node":
        more_figures, more_charts = _homophily(config, corpus)
        return figures | more_figures, charts | more_charts
    return figures, charts


def has_classes(corpus: Corpus) -> bool:
    """Tells whether each node, or each graph, has one class."""
    return corpus.task != "link_pred" and corpus.kind in ("multiclass", "binary")


def _homophily(config: Config, corpus: Corpus) -> Findings:
    x, edge_index, y = corpus.data.x, corpus.data.edge_index, corpus.data.y
    graphs, dtps, method = {"original": edge_index}, config["dtps"], config["rewire"]["method"]
    merge = to_undirected if dtps["symmetric"] else coalesce
    for similarity in SIMILARITIES:
        rewire = rewiring.dtps(config | {"dtps": dtps | {"similarity": similarity}})
        chosen = rewire(Data(x=x, batch=corpus.batch)).edge_index_rewired
        graphs[f"{similarity} edges alone"] = chosen
        graphs[f"rewired by {similarity}"] = merge(torch.cat([edge_index, chosen], dim=1))
    if method in ("borf", "comfy"):
        graphs[f"rewired by {method}"] = load_data(config)[0].data.edge_index

    agreement = {name: _agreement(edges, y) for name, edges in graphs.items()}
    shares = {name: float(same.mean()) for name, (_, same) in agreement.items() if len(same)}
    by_node = {}
    for name in ("original", f"rewired by {dtps['similarity']}"):
        nodes, same = agreement[name]
        by_node[name] = scatter(same, nodes.unique(return_inverse=True)[1], reduce="mean")
    figures = {"dtps.k": dtps["k"]} | {f"edge homophily, {name}": h for name, h in shares.items()}
    return figures, {
        "homophily": bars(shares, f"Edge homophily, k = {dtps['k']}", "edges within a class"),
        "node_homophily": histograms(by_node, "Node homophily", "neighbours of its class", (0, 1)),
    }


def _agreement(edge_index: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For each edge between labelled nodes: its source, and 1 if their classes agree."""
    source, target = edge_index[:, (y[edge_index] >= 0).all(0)]
    return source, (y[source] == y[target]).double()
