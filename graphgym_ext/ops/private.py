"""Every private name of torch that this package uses. ``tests/ops/test_private.py`` pins each."""

from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["DispatchMode", "tree_leaves", "tree_map_only"]

shell = Tensor._make_wrapper_subclass  # A tensor of a subclass, with a shape and no memory.
is_vmapped = torch._C._functorch.is_batchedtensor
outside_transforms = temporarily_clear_interpreter_stack
COMPILED_CALL = "torch._dynamo.eval_frame", "compile_wrapper"  # Its module and function.
INDEX_PUT = torch.ops.aten._index_put_impl_
int8_product = torch._int_mm
multiplies_bytes = torch.cpu._is_vnni_supported
FUSED_STEPS = {"adam": torch._fused_adam_, "adamW": torch._fused_adamw_}
sampled_product = torch.ops.aten._embedding_bag_per_sample_weights_backward


def onednn_addmm(bias: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")


def unwrapped(tensor: Tensor) -> Tensor:
    """Returns all runs' values of a tensor under ``vmap``, which hides ``requires_grad``."""
    while is_vmapped(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def hooks(module: torch.nn.Module) -> list[object]:
    return [
        *module._forward_pre_hooks.values(),
        *module._forward_hooks.values(),
        *module._backward_hooks.values(),
    ]


def is_view(tensor: Tensor) -> bool:
    return tensor._base is not None


def edits(tensor: Tensor) -> int:
    """Counts the changes made to a tensor in place."""
    return tensor._version


def operator_parts(operator: torch._ops.OpOverload) -> tuple[Any, torch.FunctionSchema]:
    """Returns an operator's bare kernel and its schema."""
    return operator._op, operator._schema
