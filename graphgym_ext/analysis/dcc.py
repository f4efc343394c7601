"""What the DCC layers and the Sinkhorn pooler of a trained run do with one graph."""

from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import networkx as nx
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from graphgym_ext.analysis.charts import Findings, chart, hidden
from graphgym_ext.analysis.trained import Trained
from graphgym_ext.config.tree import live
from graphgym_ext.errors import InputError
from graphgym_ext.nn.dcc_conv import DualLevelFusion
from graphgym_ext.nn.prototype_encoder import PrototypeEncoder, Units
from graphgym_ext.nn.sinkhorn_pooling import SinkhornPooling
from graphgym_ext.ops.assignment import collapse_diagnostics
from graphgym_ext.report.charts.parts import Spec, mark, quantity

MAX_NODES = 300
MAX_EDGES = 3000


def describe(trained: Trained, graph: int | None = None) -> Findings:
    """Describes one graph, by default the first of the test split, if the model has prototypes."""
    if not any(isinstance(module, PrototypeEncoder) for module in trained.model.modules()):
        return {}, {}
    corpus, test = trained.corpus, trained.split.test
    if graph is None:
        graph = int(test[0]) if corpus.task == "graph" and len(test) else 0
    if not 0 <= graph < corpus.num_graphs:
        raise InputError(f"There is no graph {graph}: choose from 0 to {corpus.num_graphs - 1}.")
    batch = trained.batch([graph]) if corpus.task == "graph" else trained.batch()
    # A node task passes all its graphs at once.
    inside = slice(None) if corpus.task == "graph" else corpus.batch == graph
    nodes = torch.arange(len(batch.x))[inside]
    edge_index, _ = subgraph(nodes, batch.edge_index.cpu(), None, True, len(batch.x))
    drawing = Drawing(edge_index, len(nodes))

    figures: dict[str, float] = {"graph shown": graph, "its nodes": len(nodes)}
    charts = {}
    with live(trained.config):
        traced = _trace(trained.model, batch)
    for name, (s, gate) in traced.items():
        s, title = s[nodes], f"Graph {graph}, {name}"
        for measure, value in collapse_diagnostics(s.sum(0, keepdim=True)).items():
            figures[f"{name}_{measure}"] = float(value)
        color = {"field": "value", "title": "prototype", "scale": {"scheme": "category20"}}
        charts[f"{name}_prototypes"] = drawing.colored(s.argmax(1), color, title)
        charts[f"{name}_assignment"] = _heat_map(s, drawing.nodes, title)
        if gate is not None:
            share = gate[nodes].mean(1)
            figures[f"{name}_high_level_share"] = float(share.mean())
            color = quantity("value", "high-level share") | {"legend": {"format": "%"}}
            charts[f"{name}_high_level_share"] = drawing.colored(share, color, title)
    return figures, charts


@torch.no_grad()
def _trace(model: Module, batch: Data) -> dict[str, list[Any]]:
    """Returns the assignment ``[N, K]`` and the gate, if any, of each layer in the order run."""
    poolers = {module.encoder for module in model.modules() if isinstance(module, SinkhornPooling)}
    found: dict[str, list[Any]] = {}

    def keep_assignment(encoder: Module, inputs: tuple[Any, ...], units: Units) -> None:
        name = "pooler" if encoder in poolers else f"dcc{len(found) + 1}"
        found[name] = [inputs[1].by_node(units.s).cpu(), None]

    def keep_gate(fusion: Module, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        found[f"dcc{len(found)}"][1] = output[1].cpu()

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, PrototypeEncoder):
                hooks.enter_context(module.register_forward_hook(keep_assignment))
            elif isinstance(module, DualLevelFusion):
                hooks.enter_context(module.register_forward_hook(keep_gate))
        model(batch)
    return found


class Drawing:
    """A graph laid out once. Of a large one, it holds the nodes nearest to the first."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        graph = nx.empty_graph(num_nodes)
        graph.add_edges_from(edge_index.T.tolist())
        layers = (nx.bfs_layers(graph, min(part)) for part in nx.connected_components(graph))
        self.nodes = list(islice(chain.from_iterable(chain.from_iterable(layers)), MAX_NODES))
        self.note = f"{MAX_NODES} of {num_nodes:,} nodes" if num_nodes > MAX_NODES else ""
        graph = graph.subgraph(self.nodes)
        # Kamada-Kawai untangles chains and rings, but piles separate components on each other.
        self.position = (
            nx.kamada_kawai_layout(graph)
            if nx.is_connected(graph)
            else nx.spring_layout(graph, seed=0)
        )
        self.edges = list(graph.edges)[:: graph.number_of_edges() // MAX_EDGES + 1]

    def colored(self, values: Tensor, color: Spec, title: str) -> Spec:
        place = {"x": hidden("x"), "y": hidden("y")}
        edges = [self._at(source) | self._at(target, "2") for source, target in self.edges]
        nodes = [self._at(node) | {"value": values[node].item()} for node in self.nodes]
        tip = {"description": {"field": "value"}}
        lines = mark("rule", place | {"x2": {"field": "x2"}, "y2": {"field": "y2"}}, color="#ccc")
        dots = mark(
            "circle", place | {"color": color, **tip}, size=min(120, 8000 // len(nodes)), opacity=1
        )
        drawn = chart(nodes, title, lines | {"data": {"values": edges}}, dots)
        return drawn | {"title": {"text": title, "subtitle": self.note}}

    def _at(self, node: int, suffix: str = "") -> dict[str, float]:
        return dict(zip(("x" + suffix, "y" + suffix), self.position[node].tolist(), strict=True))


def _heat_map(s: Tensor, nodes: list[int], title: str) -> Spec:
    favourite = s.argmax(1).tolist()
    rows = [
        {"node": column, "prototype": prototype, "weight": weight}
        for column, node in enumerate(sorted(nodes, key=favourite.__getitem__))
        for prototype, weight in enumerate(s[node].tolist())
    ]
    axis = {"title": "nodes, by strongest prototype", "labels": False, "ticks": False}
    place = {"x": {"field": "node", "axis": axis}, "y": {"field": "prototype"}}
    color = quantity("weight", "weight", scheme="blues", domain=[0, 1])
    return chart(
        rows, title, mark("rect", place | {"color": color, "description": {"field": "weight"}})
    )
