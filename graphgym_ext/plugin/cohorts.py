"""Which runs train together, and turning their configs into what the loop takes."""

import json
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.plugin import models, optim
from graphgym_ext.plugin.config.tree import Config, activate, flatten
from graphgym_ext.plugin.loader import data_key, load_corpus, load_split
from graphgym_ext.plugin.objective import check_split, higher_is_better, objective
from graphgym_ext.train import engine
from graphgym_ext.train.job import Path, Run, Settings, UnsafeError
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.objective import Objective
from graphgym_ext.train.optimizer import OPTIMIZERS

# A cohort holds these for each run. Dropout rates are among them, as long as they are not zero.
_PER_RUN = frozenset(
    """
    seed out_dir round train.patience dataset.split_index optim.base_lr optim.weight_decay
    optim.first_weight_decay optim.scheduler optim.steps optim.lr_decay optim.num_warmup_epochs
    optim.clip_grad_norm optim.clip_grad_norm_value
    """.split()  # noqa: SIM905
)
_DROPOUTS = ("gnn.dropout", "backbone.input_dropout")

_KEPT_ON_DEVICE = 2
_on_device: OrderedDict[tuple[str, str, torch.device], engine.DeviceData] = OrderedDict()


@dataclass(frozen=True)
class RunSpec:
    """A run to train: a resolved config, and its ``repeat``-th model seed."""

    id: str
    config: Config
    seed: int
    repeat: int


def cohort_key(config: Config) -> str:
    """Returns a key that is equal for configs whose runs may train as one stacked model."""
    shared = {
        name: value > 0 if name in _DROPOUTS else value
        for name, value in flatten(config)
        if name not in _PER_RUN
    }
    return json.dumps(shared, sort_keys=True, default=str)


def corpus_and_split(spec: RunSpec) -> tuple[Corpus, Split]:
    """Activates the run's config, and returns its data."""
    activate(spec.config)
    corpus = load_corpus()
    return corpus, load_split(corpus, cfg.seed, spec.repeat)


def device_data(corpus: Corpus, device: torch.device) -> engine.DeviceData:
    """Returns the active config's corpus on the device, where it stays for the next runs."""
    key = (data_key(), corpus.fingerprint, device)
    _on_device[key] = _on_device.pop(key) if key in _on_device else engine.to_device(corpus, device)
    while len(_on_device) > _KEPT_ON_DEVICE:
        _on_device.popitem(last=False)
    return _on_device[key]


def ready_model(corpus: Corpus, split: Split, seed: int, device: torch.device) -> Module:
    """Builds the active config's model, with any lazy weights given their shapes."""
    model = models.build_model(corpus, seed)
    if engine.has_lazy_weights(model):
        engine.try_out(model, device_data(corpus, device), split, cfg.train.batch_size)
    return model


def build_cohort(specs: list[RunSpec], path: Path, device: torch.device) -> Cohort:
    """Returns the cohort, or raises ``UnsafeError`` if it cannot take this path."""
    runs = []
    for spec in specs:
        corpus, split = corpus_and_split(spec)
        goal = objective(corpus)
        check_split(corpus, split, goal.selection)
        model = ready_model(corpus, split, spec.seed, device)
        if path != "plain" and (reason := _needs_plain_path(model, goal)):
            raise UnsafeError(reason)
        runs.append(_run(spec, model, split, path))
    torch.set_num_threads(cfg.num_threads)
    settings = Settings(
        max_epoch=cfg.optim.max_epoch,
        metric=goal.selection,
        higher_is_better=higher_is_better(goal.selection),
        batch_size=cfg.train.batch_size,
        accumulate=cfg.optim.batch_accumulation,
        eval_period=cfg.train.eval_period,
        train_metrics=not cfg.train.skip_train_eval,
        checkpoint_period=cfg.train.ckpt_period,
        optimizer=cfg.optim.optimizer,
        momentum=cfg.optim.momentum,
        foreign=bool(models.foreign_parts(model)),
        enter=partial(_reinstate, dict(cfg)),
    )
    return engine.make_cohort(runs, device_data(corpus, device), goal, settings, path)


def _run(spec: RunSpec, model: Module, split: Split, path: Path) -> Run:
    settings = spec.config["optim"]
    return Run(
        id=spec.id,
        seed=spec.seed,
        model=model,
        split=split,
        weight_decay=optim.weight_decays(model),
        rates=[] if path == "plain" else optim.learning_rates(settings),
        build_optimizer=partial(optim.build_optimizer, settings),
        clip=cfg.optim.clip_grad_norm_value if cfg.optim.clip_grad_norm else None,
        patience=cfg.train.patience,
    )


def _needs_plain_path(model: Module, goal: Objective) -> str | None:
    optimizer, scheduler = cfg.optim.optimizer, cfg.optim.scheduler
    if reason := models.plain_only(model):
        return reason
    # Others' code may keep Python state, such as a counter, which a capture would freeze unseen.
    for part in models.foreign_parts(model):
        if cfg.train.path == "auto" and not getattr(part, "capture_safe", False):
            return f"{getattr(part, '__name__', 'a pooling')} is not marked capture_safe"
    if goal.custom_loss or goal.custom_metrics:
        return "a registered loss or metric runs in Python"
    if optimizer not in OPTIMIZERS or not models.is_known(register.optimizer_dict[optimizer]):
        return f"the optimizer {optimizer} runs in Python"
    if scheduler == "reduce_on_plateau" or not models.is_known(register.scheduler_dict[scheduler]):
        return f"the scheduler {scheduler} runs in Python"
    return None


def _reinstate(groups: dict[str, Any]) -> None:
    """Gives GraphGym's modules, which read ``cfg`` as they run, the one they were built under."""
    cfg.update(groups)
