"""Functions on tensors."""

from graphgym_ext.ops.assignment import sinkhorn

__all__ = ["sinkhorn"]
