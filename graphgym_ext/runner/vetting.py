"""Whether a model with other people's code may take the fast paths, and readying it for them.

A model that is then thrown away runs as the plain path would run it, and as a fast path would.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphgym_ext.data.cache import digest, remember
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.runner import models
from graphgym_ext.runner.purity import State, no_side_effects
from graphgym_ext.train import engine
from graphgym_ext.train.dropout import SeededDropout
from graphgym_ext.train.foreign.interpreter import Interpreter
from graphgym_ext.train.forward import Inputs, Output, forward
from graphgym_ext.train.graph_store import GraphStore
from graphgym_ext.train.loop import Feed, seed_generators
from graphgym_ext.train.padding import mask_batch_norms
from graphgym_ext.train.spec import Run, Settings, UnsafeError

_TOLERANCE = 2e-3  # Of each value's size. A twentieth as much of all gradients' size is noise.
_ZERO_BECOMES = 0.05
_FIRST_PASS = 2**31  # A stage that no epoch has.


@dataclass(frozen=True)
class Verdict:
    """``reason`` keeps a design on the plain path.

    Attributes:
        is_pure: Whether it passed as a function of its weights, so that its dropout can be seeded.
        settles: Whether its first pass changes it, as by filling a cache.
        drops: Whether it calls ``F.dropout``.
        sparse: Whether its messages may become sparse products.
        loopless: Whether its data has no self-loops.
    """

    reason: str | None = None
    is_pure: bool = True
    settles: bool = False
    drops: bool = False
    sparse: bool = True
    loopless: bool = False


_verdicts: dict[Hashable, Verdict] = {}


def verdict(
    place: Hashable,
    model: Module,
    spare: Callable[[], Run],
    data: engine.DeviceData,
    settings: Settings,
) -> Verdict:
    """Judges the live design once for each ``place``. ``spare`` builds another of its runs."""
    try:
        key = place, State(model, models.foreign_parts(model), False).digest
    except UnsafeError as unsafe:
        return Verdict(_reason(model, unsafe), is_pure=False)
    return remember(_verdicts, 256, key, lambda: _judge(spare(), data, settings))


class _Probe:
    """The part of a ``Learner`` that a feed calls."""

    def __init__(self, model: Module) -> None:
        self.model = model

    def predict(self, inputs: Inputs) -> Output:
        return forward(self.model, *inputs.of_run(0)).as_cohort()

    def passes(self, feed: Feed, training: bool) -> dict[str, Tensor]:
        """Returns all that a step or an evaluation gives, and puts the buffers back."""
        before = {name: value.clone() for name, value in self.model.named_buffers()}
        self.model.train(training)
        values = self._step(feed) if training else self._evaluate(feed)
        for name, value in self.model.named_buffers():
            values[name if training else f"{name} after evaluation"] = value.clone()
            value.detach().copy_(before[name])
        return values

    def _step(self: Any, feed: Feed) -> dict[str, Tensor]:
        weights = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        step = next(iter(weights.values())).new_zeros(1, dtype=torch.long)
        (pred, _, real), logs = feed.train(self, feed.plan(0)[0], step)
        pred = pred * real.unsqueeze(2)
        signs = torch.arange(pred.numel(), device=pred.device).square().sin().view(pred.shape)
        loss = sum((value.sum() for value in logs.values()), (pred * signs).sum())
        grads = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        values = {"outputs": pred.detach()} | {name: log.detach() for name, log in logs.items()}
        return values | {f"gradient of {name}": g for name, g in zip(weights, grads, strict=True)}

    @torch.no_grad()
    def _evaluate(self: Any, feed: Feed) -> dict[str, Tensor]:
        found = feed.evaluate(self).items()
        return {f"{part} outputs": pred * real.unsqueeze(2) for part, (pred, _, real) in found}


def _judge(run: Run, data: engine.DeviceData, settings: Settings) -> Verdict:
    model, parts = run.model.to(data.device), models.foreign_parts(run.model)
    found, probe = Verdict(is_pure=False), _Probe(model)
    try:
        new = State(model, parts, True)
        if engine.try_out(model, data, run.split, settings.batch_size):
            raise UnsafeError("it changes its input in place")
        settles = State(model, parts, True).digest != new.digest
        _expose(model)
        interpreter = Interpreter(model, models.foreign_modules(model))
        plain, drops = engine.make_feed([run], data, settings, True), False
        expected: dict[str, Tensor] = {}
        for training in (True, False):
            with no_side_effects(model, parts):
                expected |= probe.passes(plain, training)
            drops |= bool(interpreter.seen_rates)
        found = Verdict(settles=settles, drops=drops)

        fast = engine.make_feed([run], data, settings, False)
        source, target = run.corpus.data.edge_index
        interpreter.translates, interpreter.loopless = True, bool((source != target).all())
        if isinstance(data, GraphStore):
            mask_batch_norms(model)
        try:
            _compare(probe.passes(fast, True) | probe.passes(fast, False), expected)
        except (UnsafeError, RecursionError):
            interpreter.sparse = False
            _compare(probe.passes(fast, True) | probe.passes(fast, False), expected)
        if isinstance(data, GraphStore):
            with no_side_effects(model, parts):
                _check_sizes(model, interpreter, data, run, settings.batch_size)
        return replace(found, sparse=interpreter.sparse, loopless=interpreter.loopless)
    except (torch.OutOfMemoryError, MemoryError, InputError):
        raise
    except Exception as error:  # If it is the model's own, the plain path will meet it too.
        return replace(found, reason=_reason(model, error))


def _reason(model: Module, error: Exception) -> str:
    why = str(error) if isinstance(error, UnsafeError) else f"it raises {error!r} there"
    names = dict.fromkeys(getattr(p, "__name__", "a function") for p in models.foreign_parts(model))
    return f"the model with {', '.join(names)} cannot be captured, since {why}"


@torch.no_grad()
def _expose(model: Module) -> None:
    """Opens gates that start shut. Dropout goes, since padding may shift its masks."""
    for weight in model.parameters():
        if not weight.any():
            weight.add_(_ZERO_BECOMES)
    for module in model.modules():
        if isinstance(module, SeededDropout):
            module.p = 0


def _compare(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    gradients = [value.norm() for name, value in expected.items() if name.startswith("gradient")]
    noise = torch.stack(gradients).norm() / 20
    for name, want in expected.items():
        size = want.double().norm() + (noise if name.startswith("gradient") else 1e-4)
        ours = found.get(name)
        alike = ours is not None and ours.shape == want.shape
        if not (alike and (want.double() - ours).norm() <= _TOLERANCE * size):  # type: ignore[operator]
            raise UnsafeError(f"padding or replay would change the {name}")


@torch.no_grad()
def _check_sizes(
    model: Module, interpreter: Interpreter, store: GraphStore, run: Run, batch_size: int
) -> None:
    """A branch on a size would see the padded one. It shows between the extremes."""
    train, names = run.split.train, list[list[str]]()
    by_size = train[torch.from_numpy(store.bulk(train.numpy()[:, None]).argsort(kind="stable"))]
    for ids in (by_size[:2], by_size[-batch_size:]):
        slots = torch.cat([ids, ids.new_tensor([store.empty])])[None]
        [shape] = store.shapes(slots[None].numpy(), 1.001)
        if len(names):
            shape = shape._replace(rows=tuple(2 * rows + shape.graphs for rows in shape.rows))
        attributes, masks = store.assemble(slots.to(store.device), shape).of_run(0)
        interpreter.calls = []
        forward(model.train(), attributes | {"split": "train"}, masks)
        names.append([name for name, _ in interpreter.calls])
    if names[0] != names[1]:
        raise UnsafeError("it branches on the size of a batch, which padding changes")


class Readier:
    """Hooks an interpreter into each model of a cohort, and sees that all run the same code."""

    def __init__(self, fast: bool, stacks: bool) -> None:
        self.fast, self.stacks = fast, stacks
        self._split: Split | None = None
        self._traced: dict[str, list[float]] = {}
        self._program: str | None = None

    def ready(self, run: Run, found: Verdict, data: engine.DeviceData, batch_size: int) -> None:
        """The run's config must be live."""
        seed_generators(run.seed, _FIRST_PASS)  # Whether or not a spare model has just drawn.
        if not (found.is_pure and (self.fast or found.drops)):
            return
        model = run.model.to(data.device)
        if found.settles:
            engine.try_out(model, data, run.split, batch_size)
        interpreter = Interpreter(model, models.foreign_modules(model))
        interpreter.translates, interpreter.sparse = self.fast, found.sparse
        interpreter.loopless = found.loopless
        if not (found.drops or self.stacks):
            interpreter.rates = []
            return
        state = State(model, models.foreign_parts(model), False)
        if state.digest not in self._traced:
            self._split = self._split or run.split
            try_out = partial(engine.try_out, model, data, self._split, batch_size, True)
            self._traced[state.digest] = self._trace(try_out, interpreter, state)
        interpreter.seed(model, self._traced[state.digest], run.seed)

    def _trace(self, try_out: Callable, interpreter: Interpreter, state: State) -> list[float]:
        """A stack runs the first model's Python, with each run's weights, buffers and rates."""
        interpreter.calls = calls = list[tuple[str, str]]()
        try_out()
        rates = interpreter.seen_rates
        if self.stacks:
            try_out(training=False)
        interpreter.calls = None
        program = digest(calls, len(rates), *(tensor.detach().cpu() for tensor in state.tensors))
        if self._program not in (None, program):
            raise UnsafeError("its runs differ in more than their weights, buffers and dropout")
        self._program = program
        return rates
