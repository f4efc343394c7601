"""Finding one graph's edges in another."""

import torch
from torch import Tensor


def edge_codes(edge_index: Tensor, num_nodes: int) -> Tensor:
    return edge_index[0] * num_nodes + edge_index[1]


def carry_over(values: Tensor, old: Tensor, new: Tensor, num_nodes: int, blank: float) -> Tensor:
    """Gives each ``new`` edge the values that it, or else its reverse, has among the ``old``."""
    known = edge_codes(torch.cat([old, old.flip(0)], dim=1), num_nodes)
    # A last code, above all others, stands for every edge that is new.
    known, order = torch.cat([known, known.new_full((1,), num_nodes**2)]).sort(stable=True)
    wanted = edge_codes(new, num_nodes)
    place = torch.searchsorted(known, wanted)
    source = order[place].where(known[place] == wanted, order[-1])
    return torch.cat([values, values, values.new_full((1, *values.shape[1:]), blank)])[source]
