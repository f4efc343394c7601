"""Adam, AdamW and SGD for a stack of runs, each with its own rate, decay and clipping."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from graphgym_ext.ops import private, references

OPTIMIZERS = ("adam", "adamW", "sgd")
_BETA1, _BETA2, _EPS = 0.9, 0.999, 1e-8


class StackedOptimizer:
    """Steps ``[R, P]`` parameters as torch's optimizer of the same name would step each row.

    Args:
        decays: Ranges of columns, each with its weight decay in every run.
        clips: The largest gradient norm of each run, or ``None``.
    """

    def __init__(
        self,
        name: str,
        params: Tensor,
        decays: list[tuple[slice, tuple[float, ...]]],
        clips: list[float | None],
        momentum: float,
    ) -> None:
        self.name, self.params, self.momentum = name, params, momentum
        self.decays = [(columns, decay, self._column(decay)) for columns, decay in decays]
        self.clips = None
        if any(clip is not None for clip in clips):
            self.clips = self._column([torch.inf if clip is None else clip for clip in clips])
        self.state = {"mean": torch.zeros_like(params)}
        if name != "sgd":
            self.state |= {
                "square": torch.zeros_like(params),
                "step": params.new_zeros(len(params)),
            }

    @property
    def layout(self) -> Hashable:
        lone = len(self.params) == 1
        decays = ((c.stop, values if lone else any(values)) for c, values, _ in self.decays)
        return self.clips is None, *decays

    def refill(self, other: "StackedOptimizer") -> None:
        """Takes on the decays and clipping of an optimizer with the same layout."""
        for (*_, ours), (*_, theirs) in zip(self.decays, other.decays, strict=True):
            ours.copy_(theirs)
        if self.clips is not None and other.clips is not None:
            self.clips.copy_(other.clips)

    def step(self, grad: Tensor, rate: Tensor) -> None:
        """Takes one step at the ``[R]`` rates. It may overwrite ``grad``."""
        if self.clips is not None:
            norm = torch.linalg.vector_norm(grad, dim=1, keepdim=True)
            grad.mul_((self.clips / (norm + 1e-6)).clamp_max(1))
        if self.name != "sgd":
            self.state["step"].add_(1)
            if len(grad) == 1 and grad.dtype == torch.float32:
                return self._fused_adam(grad, rate)
            if references.adam.serves(grad):
                return self._stacked_adam(grad, rate)

        rate = rate.unsqueeze(1)
        for columns, values, decay in self.decays:
            if any(values) and self.name == "adamW":
                self.params[:, columns].mul_(1 - rate * decay)
            elif any(values):
                grad[:, columns].addcmul_(self.params[:, columns], decay)
        mean = self.state["mean"]
        if self.name == "sgd":
            self.params.addcmul_(mean.mul_(self.momentum).add_(grad), rate, value=-1)
            return
        square, step = self.state["square"], self.state["step"].unsqueeze(1)
        mean.lerp_(grad, 1 - _BETA1)
        square.mul_(_BETA2).addcmul_(grad, grad, value=1 - _BETA2)
        # The bias corrections are folded into one factor a run, which saves a pass.
        root = _correction(_BETA2, step).sqrt()
        direction = torch.div(mean, square.sqrt().add_(_EPS * root), out=grad)
        self.params.addcmul_(direction, rate * root / _correction(_BETA1, step), value=-1)

    def _fused_adam(self, grad: Tensor, rate: Tensor) -> None:
        """A lone run takes torch's one-pass kernel, which has one rate and decay for each call."""
        tensors = (self.params, grad, self.state["mean"], self.state["square"])
        for columns, (decay,), _ in self.decays:
            params, grads, means, squares = ([tensor[0, columns]] for tensor in tensors)
            private.FUSED_STEPS[self.name](
                *(params, grads, means, squares, [], [self.state["step"][0]]),
                lr=rate[0],
                beta1=_BETA1,
                beta2=_BETA2,
                weight_decay=decay,
                eps=_EPS,
                amsgrad=False,
                maximize=False,
            )

    def _stacked_adam(self, grad: Tensor, rate: Tensor) -> None:
        tensors = (self.params, grad, self.state["mean"], self.state["square"])
        for columns, _, decay in self.decays:
            own = [
                *(tensor[:, columns] for tensor in tensors),
                rate,
                decay[:, 0],
                self.state["step"],
            ]
            references.adam.launch(own, [_BETA1, _BETA2, _EPS, float(self.name == "adamW")])

    def _column(self, values: list[float] | tuple[float, ...]) -> Tensor:
        return self.params.new_tensor(values).unsqueeze(1)


def _correction(beta: float, step: Tensor) -> Tensor:
    """Returns ``1 - beta ** step`` without losing digits at the first steps."""
    return -(step * math.log(beta)).expm1()
