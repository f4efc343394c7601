"""What the node models share. Each takes raw features and gives logits."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor
from torch.nn import Dropout, Module, ReLU, Sequential, functional
from torch_geometric.nn import Linear

from graphgym_ext.ops.sparse import adjacency


@dataclass(frozen=True)
class Layers:
    """The sizes of a node model, and what stands between its layers.

    Args:
        in_channels (int): Size of each input sample.
        hidden_channels (int): Size of each hidden sample.
        out_channels (int): Size of each output sample.
        num_layers (int, optional): The number of layers. (default: :obj:`2`)
        dropout (float, optional): Dropout on hidden features. (default: :obj:`0.5`)
        input_dropout (float, optional): Dropout on the input. (default: :obj:`0.5`)
        act (callable, optional): Makes an activation. (default: :class:`torch.nn.ReLU`)
        norm (callable, optional): Makes a normalisation of the given width, which goes before
            each activation. (default: :obj:`None`)
        l2_norm (bool, optional): Whether hidden rows get unit length. (default: :obj:`False`)
    """

    in_channels: int
    hidden_channels: int
    out_channels: int
    num_layers: int = 2
    dropout: float = 0.5
    input_dropout: float = 0.5
    act: Callable[[], Module] = ReLU
    norm: Callable[[int], Module] | None = None
    l2_norm: bool = False

    def widths(self) -> list[tuple[int, int]]:
        """Returns each layer's input and output size."""
        hidden = [self.hidden_channels] * (self.num_layers - 1)
        return list(pairwise([self.in_channels, *hidden, self.out_channels]))

    def activation(self) -> Sequential:
        """Returns what follows a hidden layer, dropout aside."""
        norm = [self.norm(self.hidden_channels)] if self.norm else []
        return Sequential(*norm, self.act(), *([_UnitRows()] if self.l2_norm else []))


class NodeModel(Module):
    r"""A network from raw node features to logits.

    :meth:`prepare` does the work that depends on no weight, so that a caller can do it once.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`, and edge indices
          :math:`(2, |\mathcal{E}|)` or the result of :meth:`prepare`
        - **output:** logits :math:`(|\mathcal{V}|, F_{out})`
    """

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers = layers
        self.input_dropout = Dropout(layers.input_dropout)
        self.dropout = Dropout(layers.dropout)

    def reset_parameters(self) -> None:
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def forward(self, x: Tensor, graph: Any) -> Tensor:
        return self.logits(x, self.prepare(x, graph) if isinstance(graph, Tensor) else graph)

    def prepare(self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> Any:
        """Returns what :meth:`logits` needs of the graph: by default, GCN's operator."""
        return adjacency(edge_index, len(x), "gcn", x.dtype, weight)

    def logits(self, x: Tensor, graph: Any) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        layers = self.layers
        sizes = f"{layers.in_channels}, {layers.hidden_channels}, {layers.out_channels}"
        return f"{type(self).__name__}({sizes}, num_layers={layers.num_layers})"


def linear(in_channels: int, out_channels: int, bias: bool = True) -> Linear:
    """Returns a linear layer with Glorot weights and a zero bias."""
    return Linear(in_channels, out_channels, bias, "glorot", "zeros")


class _UnitRows(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(x, dim=1)
