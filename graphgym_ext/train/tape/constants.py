"""Doing once whatever a step computes twice, or from tensors that do not change."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from graphgym_ext.ops import private
from graphgym_ext.train.tape.calls import Buffer, Call, Operand, View, evaluate, last_uses


class Constants:
    """Takes every tensor for constant unless its storage is among the ``changing``.

    It remembers those whose values it has built on, and tells when one has changed after all.
    """

    def __init__(self, changing: Collection[torch.UntypedStorage]) -> None:
        self.changing = changing
        self.relied_on: dict[Tensor, int] = {}

    def __contains__(self, operand: Operand) -> bool:
        return (
            isinstance(operand, Tensor)
            and operand.layout == torch.strided
            and not operand.requires_grad
            and operand.untyped_storage() not in self.changing
        )

    def read(self, tensor: Tensor) -> Tensor:
        if not tensor.is_inference():  # As are the results of folding.
            self.relied_on[tensor] = private.edits(tensor)
        return tensor

    def include(self, tensor: Tensor) -> bool:
        """Tells whether something was computed from this tensor's memory."""
        storage = tensor.untyped_storage()
        return any(other.untyped_storage() is storage for other in self.relied_on)

    @property
    def hold(self) -> bool:
        return all(private.edits(tensor) == edits for tensor, edits in self.relied_on.items())

    @torch.inference_mode()
    def fold(self, calls: list[Call], result: Operand) -> tuple[list[Call], Operand]:
        """Returns the calls that are left, with values in place of the others' results."""
        values: dict[Buffer, Tensor] = {}

        def known(operand: Operand) -> Any:
            if isinstance(operand, View) and operand.buffer in values:
                return operand.of(values[operand.buffer])
            return operand

        left, ends = [], last_uses(calls, result)
        for call in calls:
            operands = list(map(known, call.operands))
            if call.is_pure and all(operand in self for operand in operands):
                values |= evaluate(call, map(self.read, operands), call.results)
            else:
                left.append(call.with_operands(operands))
            for buffer in ends[call]:
                values.pop(buffer, None)
        return left, known(result)


def merge_repeats(calls: list[Call], result: Operand) -> tuple[list[Call], Operand]:
    """Leaves out each call that only repeats an earlier one."""
    made: dict[Hashable, Buffer] = {}
    same: dict[Buffer, Buffer] = {}

    def first(operand: Operand) -> Operand:
        if isinstance(operand, View) and operand.buffer in same:
            return replace(operand, buffer=same[operand.buffer])
        return operand

    def key(value: Any) -> Any:
        return tuple(map(key, value)) if isinstance(value, list | tuple) else (type(value), value)

    left = []
    for call in calls:
        call = call.with_operands(list(map(first, call.operands)))
        out, views = call.only_result, [v for v in call.operands if isinstance(v, View)]
        # What lies outside may be edited between two calls.
        inside = len(views) == len(call.operands) and not any(v.buffer.edited for v in views)
        if out and call.is_pure and inside:
            what = call.func, key(call.args), key(list(call.kwargs.items())), out.dtype, out.strides
            if made.setdefault(what, out.buffer) is not out.buffer:
                same[out.buffer] = made[what]
                continue
        left.append(call)
    return left, first(result)
