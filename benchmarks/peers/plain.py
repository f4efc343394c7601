"""Peers (b) and (c): an ordinary PyG loop over several configs, in one process.

The data is on the device, normalisation is cached, and a whole graph is a CSR matrix unless it is
compiled. Prints each run's epoch times and its test score at the best validation epoch as JSON.
"""
# ruff: noqa: E402

import argparse
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from graphgym_ext.cli.startup import load_graphgym

load_graphgym()  # For the data and splits. It leaves out Lightning, which this peer has no use for.

import torch
import torch.nn.functional as F
from peers.dense_dcc import DenseDCC
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import Config
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.nn import LEDF, DCCConv, SinkhornPooling
from graphgym_ext.nn.squeeze_excitation import SqueezeExcitation
from graphgym_ext.runner.loader import load_data


def convolution(name: str, dim_in: int, dim_out: int, whole_graph: bool) -> nn.Module:
    if name == "gcnconv":
        return gnn.GCNConv(dim_in, dim_out, normalize=not whole_graph, bias=False)
    if name == "sageconv":
        return gnn.SAGEConv(dim_in, dim_out, bias=False)
    mlp = nn.Sequential(nn.Linear(dim_in, dim_out), nn.ReLU(), nn.Linear(dim_out, dim_out))
    return DCCConv(dim_out, gnn.GINConv(mlp)) if name == "dccconv" else gnn.GINConv(mlp)


class Network(nn.Module):
    """The benchmark's designs: convolutions with BatchNorm, dropout and ReLU, then a head."""

    def __init__(self, config: Config, corpus: Corpus, layer: Callable | None) -> None:
        super().__init__()
        keys, self.graphs = config["gnn"], corpus.task == "graph"
        width, dim = keys["dim_inner"], corpus.dim_in
        self.dropout, self.atoms, self.first = keys["dropout"], None, None
        if config["dataset"]["node_encoder"]:
            sizes = (119, 5, 12, 12, 10, 6, 6, 2, 2)
            self.atoms, dim = nn.ModuleList(nn.Embedding(size, width) for size in sizes), width
        if keys["layers_pre_mp"]:
            self.first = nn.Sequential(nn.Linear(dim, width, bias=False), nn.BatchNorm1d(width))
            dim = width
        self.as_written = layer is not None
        layer = layer or partial(convolution, keys["layer_type"], whole_graph=not self.graphs)
        self.convs = nn.ModuleList(
            layer(width if i else dim, width) for i in range(keys["layers_mp"])
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in self.convs)
        self.pool = SinkhornPooling(width) if keys["head"] == "sinkhorn" else None
        self.last = nn.Linear(width, corpus.dim_out)
        self.ledf = LEDF(corpus.dim_out) if keys["head"] == "ledf" else None

    def forward(self, x: Tensor, edges: tuple, batch: Any, size: int, hops: tuple = ()) -> Tensor:
        if self.atoms is not None:
            x = sum(table(x[:, column]) for column, table in enumerate(self.atoms))
        if self.first is not None:
            x = F.dropout(self.first(x), self.dropout, self.training).relu()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = conv(x, *edges, batch, None, size) if isinstance(conv, DCCConv) else conv(x, *edges)
            x = F.dropout(norm(x), self.dropout, self.training).relu()
        if self.graphs:
            x = (self.pool or gnn.global_add_pool)(x, batch, size)
        return self.last(x) if self.ledf is None else self.ledf(self.last(x), *hops)


class GCNNetwork(nn.Module):
    """Two convolutions from features to logits."""

    graphs, as_written, ledf = False, False, None

    def __init__(self, config: Config, corpus: Corpus, _: None) -> None:
        super().__init__()
        widths = corpus.dim_in, config["gnn"]["dim_inner"], corpus.dim_out
        self.convs = nn.ModuleList(gnn.GCNConv(*pair, normalize=False) for pair in pairwise(widths))
        self.dropout = nn.Dropout(config["gnn"]["dropout"])

    def forward(self, x: Tensor, edges: tuple, *_: Any) -> Tensor:
        return self.convs[1](self.dropout(self.convs[0](x, *edges).relu()), *edges)


class ADCNetwork(nn.Module):
    """ADC-GNN, with every graph of a batch padded to the largest inside DCC."""

    graphs = True

    def __init__(self, config: Config, corpus: Corpus, _: None) -> None:
        super().__init__()
        keys = config["gnn"]
        width, depths, self.dropout = (
            keys["dim_inner"],
            range(keys["layers_mp"] + 1),
            keys["dropout"],
        )
        self.first = nn.Sequential(nn.Linear(corpus.dim_in, width, False), nn.BatchNorm1d(width))
        convs = (
            convolution("dccconv" if d % 2 else "ginconv", width, width, False) for d in depths
        )
        self.convs = nn.ModuleList(DenseDCC(c) if isinstance(c, DCCConv) else c for c in convs)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in depths)
        self.excitations = nn.ModuleList(SqueezeExcitation(width) for _ in depths[1::2])
        self.last = nn.Linear(width, corpus.dim_out)

    def forward(self, x: Tensor, edges: tuple, batch: Tensor, size: int) -> Tensor:
        x = F.dropout(self.first(x), self.dropout, self.training).relu()
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            out = conv(x, *edges, batch, size) if depth % 2 else conv(x, *edges)
            out = F.dropout(norm(out), self.dropout, self.training).relu()
            x = x + (self.excitations[depth // 2](out, batch, size) if depth % 2 else out)
        return self.last(gnn.global_add_pool(x, batch, size))


def as_graphs(corpus: Corpus, ids: Iterable[int], device: str) -> list[Data]:
    data, nodes, edges = (
        corpus.data,
        corpus.slices["x"].tolist(),
        corpus.slices["edge_index"].tolist(),
    )
    return [
        Data(
            x=data.x[nodes[i] : nodes[i + 1]],
            edge_index=data.edge_index[:, edges[i] : edges[i + 1]] - nodes[i],
            y=data.y[i : i + 1],
        ).to(device)
        for i in ids
    ]


def whole_graph(network: Network, corpus: Corpus, device: str, compiled: bool) -> tuple:
    data, size = corpus.data.clone().to(device), corpus.num_nodes
    edges: tuple = (data.edge_index,)
    if isinstance(network.convs[0], gnn.GCNConv) and not network.as_written:
        edges = gcn_norm(data.edge_index, num_nodes=size)
    if not (compiled or network.as_written):
        edges = (to_torch_csr_tensor(edges[0].flip(0), *edges[1:], size=(size, size)),)
    hops: tuple = ()
    if network.ledf is not None:
        graphs = (data.edge_index, data.edge_index_rewired)
        hops = tuple(network.ledf.normalize(graph, data.x) for graph in graphs)
    return data.x, edges, None, 1, hops


def train(
    config: Config,
    device: str,
    compiled: bool,
    report: Callable[[int, float], None] | None = None,
    layer: Callable[[int, int], nn.Module] | None = None,
) -> dict[str, Any]:
    """With ``report``, which gets each epoch's validation score, nothing is tested.

    ``layer`` builds a user's convolution, which gets the edge list.
    """
    corpus, split = load_data(config)
    split = replace(split, test=split.test[:0]) if report else split
    torch.manual_seed(config["seed"])
    kind = ADCNetwork if config["gnn"]["stage_type"] == "adc" else Network
    kind = GCNNetwork if config["model"]["type"] == "gcn" else kind
    model = network = kind(config, corpus, layer).to(device)
    if compiled:
        torch.compiler.reset()
        static_gpu = device != "cpu" and not network.graphs
        mode = "reduce-overhead" if static_gpu else None
        model = torch.compile(network, dynamic=network.graphs, mode=mode)
    keys, batch_size = config["optim"], config["train"]["batch_size"]
    optimizer = torch.optim.Adam(
        network.parameters(), keys["base_lr"], weight_decay=keys["weight_decay"], fused=True
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, keys["max_epoch"])
    y, held_out = corpus.data.y.to(device), torch.cat([split.val, split.test])

    def run(batch: Batch) -> Tensor:
        return model(batch.x, (batch.edge_index,), batch.batch, batch.num_graphs)

    def learn(pred: Tensor, true: Tensor) -> None:
        optimizer.zero_grad()
        if corpus.dim_out == 1:
            F.binary_cross_entropy_with_logits(pred[:, 0], true.float()).backward()
        else:
            F.cross_entropy(pred, true).backward()
        optimizer.step()

    def score(pred: Tensor, true: Tensor) -> float:
        if corpus.metric == "auc":
            return float(roc_auc_score(true.cpu(), pred[:, 0].cpu()))
        guess = pred[:, 0] > 0 if corpus.dim_out == 1 else pred.argmax(1)
        return float((guess == true).float().mean())

    if network.graphs:
        graphs = as_graphs(corpus, split.train.tolist(), device)
        loader = DataLoader(graphs, batch_size, True, drop_last=len(graphs) % batch_size == 1)
        fixed = list(DataLoader(as_graphs(corpus, held_out.tolist(), device), 4 * batch_size))
    else:
        inputs, rows = whole_graph(network, corpus, device, compiled), split.train.to(device)
    times, best, test = [], -1.0, 0.0
    for epoch in range(keys["max_epoch"]):
        started = time.perf_counter()
        network.train()
        if network.graphs:
            for batch in loader:
                learn(run(batch), batch.y)
        else:
            learn(model(*inputs)[rows], y[rows])
        scheduler.step()
        network.eval()
        with torch.no_grad():
            pred = (
                torch.cat([run(b) for b in fixed]) if network.graphs else model(*inputs)[held_out]
            )
        val, rest = pred.split([len(split.val), len(split.test)])
        found = score(val, y[split.val])
        if report:
            report(epoch, found)
        elif found > best:
            best, test = found, score(rest, y[split.test])
        times.append(time.perf_counter() - started)
    return {"epochs": times, "test": test, "params": sum(p.numel() for p in network.parameters())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    configs = [resolve(read_yaml(path)) for path in args.configs]
    print(json.dumps([train(config, args.device, args.compile) for config in configs]))


if __name__ == "__main__":
    main()
