"""A finished run, opened again."""

import copy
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
from torch_geometric.graphgym.config import cfg

from graphgym_ext.components.plain import PlainNetwork
from graphgym_ext.config.template import resolve
from graphgym_ext.config.tree import Config, live, to_plain
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.results import layout
from graphgym_ext.results.plan import naming_needs
from graphgym_ext.results.record import RunRecord
from graphgym_ext.runner.loader import load_data, load_unlabelled
from graphgym_ext.runner.models import build_model, foreign_parts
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
        return tabulate(own, with_split=data is None)[0]

    def scores(self) -> Tensor:
        """Returns raw ``[n, outputs]`` scores for every node, graph or link."""
        with live(self.config), torch.no_grad():
            return self._scores()

    def _scores(self) -> Tensor:
        corpus = self.corpus
        if corpus.task != "graph":
            return forward(self.model, self._whole(), []).pred
        store = GraphStore(corpus, _CPU)
        chunks = torch.arange(corpus.num_graphs).split(self.config["train"]["batch_size"])
        batches = (store.exactly(ids) | {"split": "val"} for ids in chunks)
        return torch.cat([forward(self.model, batch, []).pred for batch in batches])

    def _whole(self) -> dict[str, object]:
        foreign = bool(foreign_parts(self.model))
        attributes = WholeGraph(self.corpus, _CPU).inputs([self.split], "val", foreign).of_run(0)[0]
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
        config = resolve(record.config, overrides)
    saved = torch.load(weights, map_location=_CPU, weights_only=True)
    if data is not None:
        corpus, split = load_unlabelled(config, data, saved["schema"]), _NO_SPLIT
    else:
        corpus, split = load_data(config, record.repeat)
        if corpus.fingerprint != record.data_fingerprint:
            raise InputError(
                f"The data of {record.dataset} has changed since {run_dir} was trained. Train "
                "again, or give it to `predict --data` as new data."
            )
    with live(config):
        model = build_model(corpus, record.seed)
        config = to_plain(cfg)  # With the widths that building has filled in.
    model.load_state_dict(saved["model_state"])
    return Trained(record, config, model.eval(), corpus, split)
