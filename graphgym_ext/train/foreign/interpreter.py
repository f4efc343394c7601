"""Stepping in between other people's modules and torch. Their Python runs as it is written."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data

from graphgym_ext.ops import native, private
from graphgym_ext.ops.features import SparseFeatures
from graphgym_ext.train import dropout
from graphgym_ext.train.foreign.constants import GRAPH_IDS, LOOPLESS, Constants
from graphgym_ext.train.foreign.symbols import mapped, values
from graphgym_ext.train.foreign.translation import METADATA, Translation, name_of
from graphgym_ext.train.spec import UnsafeError

_OF_THE_GRAPH = ("edge_index", "edge_attr", "edge_weight", "message_weight", "batch", "ptr", "pos")


class Interpreter(TorchFunctionMode):
    """Hooks into a model, and gives each of its ``F.dropout`` calls a stream of its own.

    It acts within the ``foreign`` modules and what they call, but not within ours.

    Attributes:
        translates: Whether calls are also translated for the fast paths.
        sparse: Whether message passing then becomes sparse products.
        loopless: Whether the batches are known to have no self-loops.
        rates: The rate of each dropout of a training pass. Until it is set, nothing is dropped.
        calls: If a list, it gets each call's name and its arguments other than tensors.
    """

    def __init__(self, model: Module, foreign: Collection[Module]) -> None:
        super().__init__()
        self.translates, self.sparse, self.loopless = False, True, False
        self.rates: list[float] | None = None
        self.seen_rates: list[float] = []
        self.calls: list[tuple[str, str]] | None = None
        self._lasting: dict[int, Constants] = {}
        self._literals: dict[Hashable, Any] = {}
        self._active = [False]  # For each call under way, whether it is foreign.
        self._pass: tuple[Module, Translation | None] | None = None
        for module in model.modules():
            # A batch norm becomes ours where there is padding.
            ours = type(module) is BatchNorm1d or type(module).__module__.startswith(
                "graphgym_ext."
            )
            if module is model or module in foreign or ours:
                hook = self._enter_foreign if module in foreign else self._enter_ours
                module.register_forward_pre_hook(hook, with_kwargs=True, prepend=True)
                module.register_forward_hook(self._leave, always_call=True)
        model.register_forward_pre_hook(self._start, prepend=True)

    def seed(self, model: Module, rates: list[float], seed: int) -> None:
        """Adds the streams to the model's buffers, where stacks and checkpoints find them."""
        self.rates, keys = rates, np.random.default_rng([seed, 0xF00D])
        device = next(model.parameters()).device
        for site, rate in enumerate(rates):
            for name, value in dropout.stream(rate, dropout.draw_key(keys)).items():
                model.register_buffer(f"dropout{site}_{name}", value.to(device), persistent=False)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (self._pass and self._active[-1]):
            return func(*args, **kwargs)
        (model, translation), name = self._pass, name_of(func)
        self._active.append(False)
        try:
            if name == "dropout":
                return self._dropout(model, *values(args), **values(kwargs))
            if self.calls is not None and name not in METADATA:
                self.calls.append((name, repr(mapped(lambda _: None, (args, kwargs)))))
            if translation is None:
                return func(*args, **kwargs)
            return translation.call(func, name, args, kwargs)
        finally:
            self._active.pop()

    def _dropout(
        self, model: Module, input: Tensor, p: float, training: Any = None, **options: Any
    ) -> Tensor:
        training = options.get("train", training)  # torch.dropout's name for it.
        if not training or p == 0:
            return input
        site = len(self.seen_rates)
        self.seen_rates.append(p)
        if not model.training or isinstance(p, Tensor) or not 0 <= p <= 1:
            raise UnsafeError("it uses dropout in evaluation, or at a rate that is no fixed number")
        if self.rates is None:
            return input
        if self.rates[site : site + 1] != [p]:
            return torch.nn.functional.dropout(input, p, inplace=options.get("inplace", False))
        stream = (getattr(model, f"dropout{site}_{name}") for name in dropout.STREAM)
        out = dropout.drop(input, *stream)
        in_place = options.get("inplace") and not isinstance(input, SparseFeatures)
        return input.copy_(out) if in_place else out

    def _start(self, model: Module, args: Any) -> None:
        if self._pass is None and args and isinstance(args[0], Data) and "channel" in args[0]:
            args[0].channel.scope.enter_context(self._running(model, args[0]))

    @contextmanager
    def _running(self, model: Module, batch: Data) -> Iterator[None]:
        translation = self._translation(model, batch) if self.translates else None
        self._pass, self._active, self.seen_rates = (model, translation), [False], []
        native.CALLERS.append(self._natively)
        try:
            with self:
                yield
        finally:
            self._pass = None
            native.CALLERS.pop()
        if translation and not translation.constants.are_intact:
            raise UnsafeError("it changes a tensor in place that it made from the graph")

    def _enter_foreign(self, module: Module, args: Any, kwargs: Any) -> None:
        self._active.append(True)

    def _enter_ours(self, module: Module, args: Any, kwargs: Any) -> Any:
        self._active.append(False)
        return _ordinary((args, kwargs)) if self._active[-2] else None

    def _leave(self, module: Module, args: Any, out: Any) -> Any:
        leaves_foreign = self._active.pop() and not self._active[-1]
        return _ordinary((out, args))[0] if leaves_foreign and out is not None else None

    def _natively(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._active.append(False)
        try:
            args, kwargs = _ordinary((args, kwargs)) if self._active[-2] else (args, kwargs)
            return function(*args, **kwargs)
        finally:
            self._active.pop()

    def _translation(self, model: Module, batch: Data) -> Translation:
        """A batch with a cache comes again and again, so its constants last."""
        constants, lasting = Constants(batch.num_graphs, self._literals), "cache" in batch
        if lasting:
            constants = self._lasting.setdefault(id(batch.edge_index), constants)
        else:
            constants.add(batch.edge_index, LOOPLESS if self.loopless else None)
            constants.add(batch.batch, GRAPH_IDS)
        kept = [
            value
            for module in model.modules()
            for value in vars(module).values()
            if isinstance(value, Tensor | tuple)  # Such as a cached normalisation.
        ]
        for tensor in private.tree_leaves([*(batch.get(name) for name in _OF_THE_GRAPH), *kept]):
            if type(tensor) is Tensor and not tensor.requires_grad:
                constants.add(tensor)
        return Translation(constants, lasting, self.sparse)


def _ordinary(value: Any) -> Any:
    """Replaces symbols by their tensors, in batches too."""
    for leaf in private.tree_leaves(value):
        if isinstance(leaf, Data):
            leaf._store._mapping.update(values(leaf._store._mapping))
    return values(value)
