"""Channel gating from each graph's mean."""

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import Linear, global_mean_pool


class SqueezeExcitation(Module):
    r"""The block from "Squeeze-and-Excitation Networks", with a graph in place of an image.

    .. math::
        \mathbf{x}_i' = \mathbf{x}_i \odot \sigma(\mathrm{MLP}(\mathrm{mean}_j \, \mathbf{x}_j))

    Args:
        channels: The size of each input and output sample.
        reduction: How many times narrower the hidden layer is. (default: ``4``)

    Shapes:
        - **input:** node features :math:`(N, F)`, batch vector :math:`(N)` *(optional)*
        - **output:** node features :math:`(N, F)`
    """

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.channels = channels
        self.lin1 = Linear(channels, max(1, channels // reduction))
        self.lin2 = Linear(max(1, channels // reduction), channels)

    def reset_parameters(self) -> None:
        self.lin1.reset_parameters()
        self.lin2.reset_parameters()

    def forward(
        self, x: Tensor, batch: Tensor | None = None, num_graphs: int | None = None
    ) -> Tensor:
        gate = self.lin2(self.lin1(global_mean_pool(x, batch, num_graphs)).relu()).sigmoid()
        return x * (gate if batch is None else gate.index_select(0, batch))

    def __repr__(self) -> str:
        return f"SqueezeExcitation({self.channels})"
