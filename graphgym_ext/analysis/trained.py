"""A finished run, opened again."""

import copy
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg

from graphgym_ext.components.plain import PlainNetwork
from graphgym_ext.config import identity
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import Config, live, to_plain
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.results import layout
from graphgym_ext.results.plan import naming_needs
from graphgym_ext.results.record import RunRecord
from graphgym_ext.runner.loader import load_corpus, load_data, load_unlabelled
from graphgym_ext.runner.models import build_model, foreign_parts, is_known
from graphgym_ext.runner.objective import objective
from graphgym_ext.train.forward import copied, forward, make_batch
from graphgym_ext.train.full_batch import WholeGraph
from graphgym_ext.train.graph_store import GraphStore

_CPU = torch.device("cpu")
_NOTHING = torch.empty(0, dtype=torch.long)
_NO_SPLIT = Split(_NOTHING, _NOTHING, _NOTHING, 0, "fixed")


@dataclass(frozen=True)
class Trained:
    """A run's model at its best validation epoch, in evaluation mode on the CPU, with its data."""

    record: RunRecord
    config: Config
    model: Module
    corpus: Corpus
    split: Split
    notes: tuple[str, ...] = ()  # What makes its outputs differ from those of the run.

    def batch(self, graph_ids: list[int] | None = None) -> Data:
        """Returns a new batch for ``model``: these graphs, or by default all of the data."""
        if self.corpus.task != "graph":
            return make_batch(self._whole())
        ids = torch.arange(self.corpus.num_graphs) if graph_ids is None else torch.tensor(graph_ids)
        return make_batch(GraphStore(self.corpus, _CPU).exactly(ids))

    @property
    def module(self) -> Module:
        """The user's own module, if the model was given as one, and otherwise ``model``."""
        own = (part.module for part in self.model.modules() if isinstance(part, PlainNetwork))
        return next(own, self.model)

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Returns the table of the ``predict`` command, for the run's own data or for new data."""
        from graphgym_ext.analysis.predict import tabulate

        # A copy, since a layer may cache the first graph that it sees.
        own = replace(self, model=copy.deepcopy(self.model))
        if data is not None:
            corpus = load_unlabelled(self.config, data, self.corpus.schema())
            own = replace(own, corpus=corpus, split=_NO_SPLIT)
            for note in corpus.notes:
                warnings.warn(note, stacklevel=2)
        return tabulate(own, with_split=data is None)[0]

    def scores(self) -> Tensor:
        """Returns ``[n, outputs]`` logits, or predicted values, for every node, graph or link."""
        with live(self.config), torch.no_grad():
            return objective(self.config, self.corpus).in_units(self._scores())

    def _scores(self) -> Tensor:
        corpus = self.corpus
        if corpus.task != "graph":
            scores = forward(self.model, self._whole(), []).pred
            for part in filter(lambda part: len(getattr(self.split, part)), self.split.graphs):
                graph, split = WholeGraph(corpus, _CPU).seen_by(self.split, part)
                alone = forward(self.model, self._whole(graph, split), []).pred
                scores[getattr(self.split, part)] = alone[getattr(split, part)]
            return scores
        store = GraphStore(corpus, _CPU)
        chunks = torch.arange(corpus.num_graphs).split(self.config["train"]["batch_size"])
        batches = (store.exactly(ids) | {"split": "val"} for ids in chunks)
        return torch.cat([forward(self.model, batch, []).pred for batch in batches])

    def _whole(
        self, graph: WholeGraph | None = None, split: Split | None = None
    ) -> dict[str, object]:
        foreign, graph = bool(foreign_parts(self.model)), graph or WholeGraph(self.corpus, _CPU)
        attributes = graph.inputs([split or self.split], "val", foreign).of_run(0)[0]
        return copied(attributes) if foreign else attributes


def load_trained(
    run_dir: Path | str,
    overrides: Sequence[str] | dict[str, object] = (),
    data: str | None = None,
) -> Trained:
    """Opens a run's folder. Overrides can name, for example, a moved ``dataset.dir``.

    ``data`` names files to use in place of the run's own data. They get no split.
    """
    run_dir = Path(run_dir)
    record, weights = layout.read_record(run_dir), run_dir / layout.WEIGHTS
    if record is None:
        raise InputError(f"{run_dir} is not a run's folder: it has no whole run.json.")
    if not weights.is_file():
        cause = "train.enable_ckpt was off" if record.status == "ok" else f"it {record.status}"
        raise InputError(f"{run_dir} has no trained weights: {cause}.")
    if not zipfile.is_zipfile(weights):
        raise InputError(f"{weights} is damaged. The command that trained it trains it again.")
    with naming_needs(run_dir):
        config = resolve(stored_config(record), overrides)
    saved = torch.load(weights, map_location=_CPU, weights_only=True)
    config = _with_layer_renamed(config, saved["model_state"])
    if data is not None:
        corpus, split = load_unlabelled(config, data, saved["schema"]), _NO_SPLIT
    else:
        if load_corpus(config).fingerprint != record.data_fingerprint:
            raise InputError(
                f"The data of {record.dataset} has changed since {run_dir} was trained. Train "
                "again, or give it to `predict --data` as new data."
            )
        corpus, split = load_data(config, record.repeat, schema=saved["schema"])
    notes = corpus.notes if data is not None else ()
    if not _same_code(record, config, corpus):
        with_copy = next(
            (str(up / layout.CODE) for up in run_dir.parents[:2] if (up / layout.CODE).is_dir()), ""
        )
        hint = f" {with_copy} holds it as it was." * bool(with_copy)
        notes += (
            f"Your code has changed since this run was trained, and so may its outputs.{hint}",
        )
    with live(config):
        model = build_model(corpus, record.seed)
        config = to_plain(cfg)  # With the widths that building has filled in.
    model.load_state_dict(saved["model_state"])
    return Trained(record, config, model.eval(), corpus, split, notes)


def stored_config(record: RunRecord) -> Config:
    """Returns a run's config with the conventions, and the metric, that it was trained under."""
    config = record.config | {"dataset": {"conventions": 1} | record.config["dataset"]}
    return config | {"metric_best": record.metric}


def _with_layer_renamed(config: Config, weights: dict[str, Tensor]) -> Config:
    """Release 0.1's ``gatedgcnconv`` is today's ``resgatedconv``. Its weights tell which ran."""
    ours = is_known(register.layer_dict["gatedgcnconv"])
    if not (ours and any(name.endswith(".model.lin_skip.weight") for name in weights)):
        return config
    named = {"gnn.layer_type": config["gnn"]["layer_type"], "dcc.conv": config["dcc"]["conv"]}
    return resolve(config, {key: "resgatedconv" for key in named if named[key] == "gatedgcnconv"})


def _same_code(record: RunRecord, config: Config, corpus: Corpus) -> bool:
    users = identity.UsersCode()
    if record.format_version == 1:
        return any(identity.present_ids(record, users))
    own_loss = objective(config, corpus).custom_loss is not None
    return record.code in (None, users.used_by(config, own_loss).digest)
