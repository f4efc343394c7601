"""Runs of one architecture as one model: a row of weights for each, and vmap over the rows."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import Module

from graphgym_ext.train.forward import Inputs, Output, forward
from graphgym_ext.train.optimizer import StackedOptimizer
from graphgym_ext.train.spec import Run, Settings

_FLAT = ("weights", "best/", "optimizer/mean", "optimizer/square", "pending")


class StackedLearner:
    """A ``Learner`` whose whole state is in tensors that never move, so steps can be captured.

    Args:
        sparse_width: The width of sparse input features, if any. Weights of that width are stored
            transposed, which is the order in which a sparse product reads them.
    """

    def __init__(
        self, runs: list[Run], settings: Settings, device: torch.device, sparse_width: int | None
    ) -> None:
        self.model, self.size = runs[0].model, len(runs)
        weights = [_tensors(run.model) for run in runs]
        by_decay = defaultdict(list)
        for name, param in self.model.named_parameters():
            if param.requires_grad:
                by_decay[tuple(run.weight_decay[name] for run in runs)].append(name)
        names = [name for group in by_decay.values() for name in group]
        self.shapes = {name: weights[0][name].shape for name in names}
        self.transposed = {
            name for name, shape in self.shapes.items() if shape[1:] == (sparse_width,)
        }

        def stacked(name: str) -> Tensor:
            return torch.stack([run[name].detach() for run in weights]).to(device)

        self.flat = self._flatten([stacked(name) for name in names])
        # `.data` gives each view a version counter of its own.
        self.params = {name: view.data for name, view in self._unflatten(self.flat).items()}
        self.buffers = {name: stacked(name) for name in weights[0] if name not in self.shapes}
        own = _tensors(self.model.to(device))
        # A shared tensor has several names in a state dict, and one above.
        own_names = {id(tensor): name for name, tensor in own.items()}
        state_dict = self.model.state_dict(keep_vars=True)
        self.saved_names = {key: own_names[id(value)] for key, value in state_dict.items()}
        for name, tensor in own.items():
            tensor.data = (self.params if name in self.params else self.buffers)[name][0]
        lone = self.size == 1
        self.leaves = [own[name] if lone else self.params[name] for name in names]
        for leaf in self.leaves:
            leaf.requires_grad_()

        decays, start = [], 0
        for decay, group in by_decay.items():
            stop = start + sum(self.shapes[name].numel() for name in group)
            decays.append((slice(start, stop), decay))
            start = stop
        clips = [run.clip for run in runs]
        self.optimizer = StackedOptimizer(
            settings.optimizer, self.flat, decays, clips, settings.momentum
        )
        self.rates = self.flat.new_tensor([run.rates for run in runs]).t().contiguous().unbind()
        self.rate = self.rates[0].clone()
        self.pending = torch.zeros_like(self.flat) if settings.accumulate > 1 else None

        # Runs that did not improve write to a spare last row, which needs no branch.
        self.kept = {"": self.flat} | {
            name: buffer for name, buffer in self.buffers.items() if name in state_dict
        }
        self.best = {name: torch.cat([value, value[:1]]) for name, value in self.kept.items()}
        self.rows = torch.arange(self.size, device=device)
        self.state = {
            "weights": self.flat,
            **{f"buffer/{name}": value for name, value in self.buffers.items()},
            **{f"best/{name}": value[:-1] for name, value in self.best.items()},
            **{f"optimizer/{name}": value for name, value in self.optimizer.state.items()},
            **({} if self.pending is None else {"pending": self.pending}),
        }

    def predict(self, inputs: Inputs) -> Output:
        if self.size == 1:
            return forward(self.model, *inputs.of_run(0)).as_cohort()

        def one_run(weights: dict[str, Tensor], own: dict[str, Tensor], masks: list) -> Output:
            def model(batch: Any) -> Any:
                return functional_call(self.model, weights, (batch,))

            return forward(model, inputs.shared | own, masks)

        return vmap(one_run)(self.params | self.buffers, inputs.stacked, inputs.masks)

    def learn(self, loss: Tensor, step: bool) -> None:
        grads = torch.autograd.grad(
            loss, self.leaves, torch.ones_like(loss), materialize_grads=True
        )
        grad = self._flatten([grad[None] if self.size == 1 else grad for grad in grads])
        if self.pending is not None:
            grad = self.pending.add_(grad)
        if step:
            self.optimizer.step(grad, self.rate)
            if self.pending is not None:
                self.pending.zero_()

    def keep(self, improved: Tensor) -> None:
        rows = torch.where(improved, self.rows, self.size)
        for name, value in self.kept.items():
            self.best[name].index_copy_(0, rows, value)

    def start_epoch(self, epoch: int, val_loss: Tensor | None) -> None:
        self.rate.copy_(self.rates[epoch])

    def best_weights(self, run: int) -> dict[str, Tensor]:
        best = {name: value[run : run + 1].cpu() for name, value in self.best.items()}
        best |= self._unflatten(best[""])
        return {
            key: best[name][0].clone(memory_format=torch.contiguous_format)
            for key, name in self.saved_names.items()
        }

    def save(self, run: int) -> dict[str, Any]:
        return {name: value.clone() for name, value in self._by_name(run).items()}

    def load(self, run: int, saved: dict[str, Any]) -> None:
        for name, value in self._by_name(run).items():
            value.copy_(saved[name])

    @property
    def layout(self) -> Hashable:
        """All that a captured step has frozen of the runs' settings."""
        return (
            tuple(self.shapes.items()),
            frozenset(self.transposed),
            self.size,
            self.optimizer.layout,
        )

    def refill(self, other: "StackedLearner") -> None:
        """Takes on the runs of a learner with the same layout."""
        for name, value in self.state.items():
            value.copy_(other.state[name])
        self.optimizer.refill(other.optimizer)
        self.rates = other.rates

    def _by_name(self, run: int) -> dict[str, Tensor]:
        """Returns views of a run's state. The flat order depends on the other runs' decays."""
        views: dict[str, Tensor] = {}
        for name, value in self.state.items():
            if name in _FLAT:
                parts = self._unflatten(value[run : run + 1])
                views |= {f"{name}:{weight}": part[0] for weight, part in parts.items()}
            else:
                views[name] = value[run]
        return views

    def _flatten(self, tensors: list[Tensor]) -> Tensor:
        rows = [
            (tensor.mT if name in self.transposed else tensor).reshape(len(tensor), -1)
            for name, tensor in zip(self.shapes, tensors, strict=True)
        ]
        return torch.cat(rows, 1)

    def _unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes.values()], 1)
        return {
            name: part.view(len(flat), *shape[::-1]).mT
            if name in self.transposed
            else part.view(len(flat), *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }


def _tensors(model: Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())
