"""A finished run, opened again."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from graphgym_ext.data.corpus import Corpus
from graphgym_ext.data.splits import Split
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.cohorts import RunSpec, corpus_and_split
from graphgym_ext.plugin.config import Config, activate, resolve
from graphgym_ext.plugin.models import build_model, foreign_parts
from graphgym_ext.results.record import FORMAT_VERSION, RunRecord
from graphgym_ext.train.forward import copied, forward, make_batch
from graphgym_ext.train.full_batch import WholeGraph
from graphgym_ext.train.graph_store import GraphStore

_CPU = torch.device("cpu")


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
        activate(self.config)
        if self.corpus.task != "graph":
            return make_batch(self._whole())
        ids = torch.arange(self.corpus.num_graphs) if graph_ids is None else torch.tensor(graph_ids)
        return make_batch(GraphStore(self.corpus, _CPU).exactly(ids))

    @torch.no_grad()
    def scores(self) -> Tensor:
        """Returns raw ``[n, outputs]`` scores for every node, graph or link."""
        activate(self.config)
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
    load: Callable[[dict[str, Any]], Corpus] | None = None,
) -> Trained:
    """Opens a run's folder. Overrides can name, for example, a moved ``dataset.dir``.

    ``load`` turns the schema of the run's data into a corpus to use in its place, with no split.
    """
    run_dir = Path(run_dir)
    if not (run_dir / "run.json").is_file():
        raise InputError(f"{run_dir} is not a run's folder: it has no run.json.")
    values = json.loads((run_dir / "run.json").read_bytes())
    if values["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run_dir} was written by a newer graphgym-ext.")
    record, weights = RunRecord(**values), run_dir / "ckpt" / "best.pt"
    if not weights.is_file():
        cause = "train.enable_ckpt was off" if record.status == "ok" else f"it {record.status}"
        raise InputError(f"{run_dir} has no trained weights: {cause}.")
    config = resolve(record.config, overrides)
    saved = torch.load(weights, map_location=_CPU, weights_only=True)
    if load is not None:
        activate(config)
        corpus, nothing = load(saved["schema"]), torch.empty(0, dtype=torch.long)
        split = Split(nothing, nothing, nothing, 0, "fixed")
    else:
        corpus, split = corpus_and_split(RunSpec(record.id, config, record.seed, record.repeat))
        if corpus.fingerprint != record.data_fingerprint:
            raise InputError(
                f"The data of {record.dataset} has changed since {run_dir} was trained. Train "
                "again, or give it to `predict --data` as new data."
            )
    model = build_model(corpus, record.seed)
    model.load_state_dict(saved["model_state"])
    return Trained(record, config, model.eval(), corpus, split)
