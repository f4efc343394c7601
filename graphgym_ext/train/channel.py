"""The way from a layer to the loop: GraphGym's losses see only ``(pred, true)``."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Channel:
    """Auxiliary losses and diagnostics of one forward pass: scalars, or one value a graph."""

    losses: list[Tensor] = field(default_factory=list)
    logs: dict[str, Tensor] = field(default_factory=dict)
