"""Which runs train together, and turning their configs into what the loop takes."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg

from graphgym_ext.config import schema
from graphgym_ext.config.tree import Config, live
from graphgym_ext.data.cache import digest, remember
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.fitting import Fit
from graphgym_ext.data.splits import Split
from graphgym_ext.results.layout import flatten
from graphgym_ext.runner import models, optimizers
from graphgym_ext.runner.loader import load_data
from graphgym_ext.runner.objective import check_split, higher_is_better, objective
from graphgym_ext.runner.vetting import Readier, Verdict, verdict
from graphgym_ext.train import engine
from graphgym_ext.train.loop import Cohort
from graphgym_ext.train.objective import Objective
from graphgym_ext.train.optimizer import OPTIMIZERS
from graphgym_ext.train.spec import PathName, Run, Settings, UnsafeError

# A cohort holds these for each run. Dropout rates are among them, as long as they are not zero.
_PER_RUN = frozenset(
    """
    seed out_dir round train.patience dataset.split_index optim.base_lr optim.weight_decay
    optim.first_weight_decay optim.scheduler optim.steps optim.lr_decay optim.num_warmup_epochs
    optim.clip_grad_norm optim.clip_grad_norm_value
    """.split()  # noqa: SIM905
)

_on_device: dict[tuple[str, torch.device], engine.DeviceData] = {}


@dataclass(frozen=True)
class RunSpec:
    """A run to train: a resolved config, and its ``repeat``-th model seed.

    ``unsafe`` is the reason, if an earlier worker has found that it cannot be captured.
    With ``until`` it is a trial, which has no test part and pauses at that epoch. Where workers
    share no disk, ``state`` carries its checkpoint, which is empty at first.
    A ``watched`` run shows its epochs as it trains.
    """

    id: str
    config: Config
    seed: int
    repeat: int
    unsafe: str | None = None
    until: int | None = None
    state: Any = None
    watched: bool = False

    def data(self) -> tuple[Corpus, Split]:
        corpus, split = load_data(self.config, self.repeat)
        return corpus, replace(split, test=split.test[:0]) if self.until else split


def cohort_key(config: Config) -> str:
    """Returns a key that is equal for configs whose runs may train as one stacked model."""
    dropouts = {name for name, key in schema.current().keys.items() if key.dropout}
    shared = {
        name: value > 0 if name in dropouts else value
        for name, value in flatten(config)
        if name not in _PER_RUN
    }
    return json.dumps(shared, sort_keys=True, default=str)


def objective_key(corpus: Corpus) -> str:
    """Returns a key that is equal for runs with the same inputs and the same fitted loss."""
    fit = corpus.fit or Fit()
    return digest(corpus.view, fit.targets, fit.class_counts)


def feed_key(corpus: Corpus, split: Split) -> str:
    """Returns a key that is equal for runs that one feed can serve."""
    apart = [*split.graphs.values(), split.train, split.val] if split.graphs else []
    return digest(objective_key(corpus), len(split.test) > 0, *apart)


def device_data(corpus: Corpus, device: torch.device) -> engine.DeviceData:
    """Returns a prepared corpus on the device, where it stays for the next runs."""
    return remember(_on_device, 2, (corpus.view, device), lambda: engine.to_device(corpus, device))


def forget_device_data() -> None:
    _on_device.clear()


def ready_model(
    config: Config, corpus: Corpus, split: Split, seed: int, device: torch.device
) -> Module:
    """Builds the model, with any lazy weights given their shapes. The config must be live."""
    model = models.build_model(corpus, seed)
    if engine.has_lazy_weights(model):
        data = device_data(corpus, device)
        engine.try_out(model, data, split, config["train"]["batch_size"])
    return model


def build_cohort(specs: list[RunSpec], path: PathName, device: torch.device) -> Cohort:
    """Returns the cohort, or raises ``UnsafeError`` if it cannot take this path."""
    runs, readier = list[Run](), Readier(path != "plain", len(specs) > 1)
    for spec in specs:
        config = spec.config
        corpus, split = spec.data()
        goal = objective(config, corpus)
        check_split(corpus, split, goal.selection)
        torch.set_num_threads(config["num_threads"])
        with live(config):
            run, data = _run(spec, device, path), device_data(corpus, device)
            if not runs:
                settings = _settings(config, goal, run.model, device)
                found = judge(spec, run.model, goal, device)
            if path != "plain" and found.reason:
                raise UnsafeError(found.reason)
            if settings.foreign:
                readier.ready(run, found, data, settings.batch_size)
        runs.append(run)
    settings.enter()
    return engine.make_cohort(runs, data, goal.to(device), settings, path)


def judge(spec: RunSpec, model: Module, goal: Objective, device: torch.device) -> Verdict:
    """Tells whether a design may take the fast paths, as far as is known before capturing it.

    Its config must be live.
    """
    config, corpus = spec.config, spec.data()[0]
    if reason := _needs_plain_path(config, model, goal):
        return Verdict(reason, is_pure=False)
    if not models.foreign_parts(model):
        return Verdict()
    settings, data = _settings(config, goal, model, device), device_data(corpus, device)
    place = corpus.view, device, torch.get_default_dtype()
    with live(config):  # Afresh, since building a model may write to it.
        return verdict(place, model, lambda: _run(spec, device, "plain"), data, settings)


def _settings(config: Config, goal: Objective, model: Module, device: torch.device) -> Settings:
    train, optim = config["train"], config["optim"]
    return Settings(
        max_epoch=optim["max_epoch"],
        metric=goal.selection,
        higher_is_better=higher_is_better(config, goal.selection),
        batch_size=train["batch_size"],
        aligned=train["batch_order"] == "aligned"
        or (train["batch_order"] == "auto" and device.type == "cuda"),
        accumulate=optim["batch_accumulation"],
        eval_period=train["eval_period"],
        train_metrics=not train["skip_train_eval"],
        checkpoint_period=train["ckpt_period"],
        optimizer=optim["optimizer"],
        momentum=optim["momentum"],
        large_batches=not (models.foreign_parts(model) or models.plain_only(model)),
        foreign=bool(models.foreign_parts(model)),
        enter=partial(cfg.update, dict(cfg)),  # GraphGym's modules read it as they run.
    )


def _run(spec: RunSpec, device: torch.device, path: PathName) -> Run:
    optim, (corpus, split) = spec.config["optim"], spec.data()
    model = ready_model(spec.config, corpus, split, spec.seed, device)
    return Run(
        id=spec.id,
        seed=spec.seed,
        model=model,
        corpus=corpus,
        split=split,
        weight_decay=optimizers.weight_decays(spec.config, model, corpus),
        rates=[] if path == "plain" else optimizers.learning_rates(optim),
        build_optimizer=partial(optimizers.build_optimizer, optim),
        clip=optim["clip_grad_norm_value"] if optim["clip_grad_norm"] else None,
        patience=spec.config["train"]["patience"],
    )


def _needs_plain_path(config: Config, model: Module, goal: Objective) -> str | None:
    optimizer, scheduler = config["optim"]["optimizer"], config["optim"]["scheduler"]
    if reason := models.plain_only(model):
        return reason
    if goal.custom_loss or goal.custom_metrics:
        return "a registered loss or metric runs in Python"
    if optimizer not in OPTIMIZERS or not models.is_known(register.optimizer_dict[optimizer]):
        return f"the optimizer {optimizer} runs in Python"
    if "plateau" in scheduler or not models.is_known(register.scheduler_dict[scheduler]):
        return f"the scheduler {scheduler} runs in Python"
    return None
