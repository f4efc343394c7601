"""Models with their optimizers: the interface that the loop drives, and its plain form."""

from collections import defaultdict
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Module

from graphgym_ext.train.forward import Inputs, Output, copied, forward
from graphgym_ext.train.spec import Run


class Learner(Protocol):
    """The models and optimizers of a cohort. Tensors start with an axis of runs."""

    model: Module
    rate: Tensor

    def predict(self, inputs: Inputs) -> Output: ...

    def learn(self, loss: Tensor, step: bool) -> None:
        """Adds up gradients, and with ``step`` updates the weights."""

    def keep(self, improved: Tensor) -> None:
        """Remembers the present weights of the runs that improved."""

    def start_epoch(self, epoch: int, val_loss: Tensor | None) -> None:
        """Sets ``rate``. The loss is that of the epoch before, if it was evaluated."""

    def best_weights(self, run: int) -> dict[str, Tensor]: ...

    def save(self, run: int) -> dict[str, Any]: ...

    def load(self, run: int, saved: dict[str, Any]) -> None: ...


class PlainLearner:
    """One model under the optimizer and scheduler objects of GraphGym's registries."""

    def __init__(self, run: Run, device: torch.device, edits_inputs: bool) -> None:
        self.model, self.clip, self.edits_inputs = run.model.to(device), run.clip, edits_inputs
        groups = defaultdict(list)
        for name, param in self.model.named_parameters():
            if param.requires_grad:
                groups[run.weight_decay[name]].append(param)
        self.optimizer, self.scheduler = run.build_optimizer(
            [{"params": params, "weight_decay": decay} for decay, params in groups.items()]
        )
        self.rate = torch.zeros(1, device=device)
        self.best = self._weights()

    def predict(self, inputs: Inputs) -> Output:
        attributes, masks = inputs.of_run(0)
        attributes = copied(attributes) if self.edits_inputs else attributes
        return forward(self.model, attributes, masks).as_cohort()

    def learn(self, loss: Tensor, step: bool) -> None:
        loss.backward(torch.ones_like(loss))
        if step:
            if self.clip is not None:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
            self.optimizer.step()
            self.optimizer.zero_grad()

    def keep(self, improved: Tensor) -> None:
        if improved:
            self.best = self._weights()

    def start_epoch(self, epoch: int, val_loss: Tensor | None) -> None:
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            if val_loss is not None:
                self.scheduler.step(float(val_loss))
        elif epoch > 0:
            self.scheduler.step()
        self.rate.fill_(self.optimizer.param_groups[0]["lr"])

    def best_weights(self, run: int) -> dict[str, Tensor]:
        return {name: value.cpu() for name, value in self.best.items()}

    def save(self, run: int) -> dict[str, Any]:
        return {
            "best": self.best,
            "model": self.model.state_dict(),
            "buffers": dict(self.model.named_buffers()),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
        }

    def load(self, run: int, saved: dict[str, Any]) -> None:
        self.best = saved["best"]
        self.model.load_state_dict(saved["model"])
        for name, buffer in self.model.named_buffers():
            buffer.copy_(saved["buffers"][name])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.scheduler.load_state_dict(saved["scheduler"])

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}
