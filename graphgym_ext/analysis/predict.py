"""Trained runs' outputs, under the user's own ids and class names."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from graphgym_ext.analysis.trained import Trained, load_trained, stored_config
from graphgym_ext.config import dataset, stock
from graphgym_ext.config.template import Template
from graphgym_ext.config.tree import live
from graphgym_ext.data import files
from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.folder import read_pairs
from graphgym_ext.errors import InputError, require
from graphgym_ext.results import layout
from graphgym_ext.results.plan import naming_needs
from graphgym_ext.runner.objective import objective
from graphgym_ext.terminal import count
from graphgym_ext.train.objective import Predictions

# Keys that say where data is or how it is read. Any other belongs to the run as it was trained.
_FREE = (
    *(key for key in stock.NEUTRAL if key != "dataset.conventions"),
    *("dataset.name", "dataset.encodings", "train.batch_size", "num_threads", "model.thresh"),
)
_FREE_FOR_NEW_DATA = (
    *(f"dataset.{role}_column" for role in ("id", "graph", "source", "target", "smiles")),
    *("dataset.ignore_columns", "dataset.skip_invalid_smiles"),
)


@dataclass
class Answer:
    """A row for each node, graph or pair; scores measured afresh; and what the user must know."""

    table: pd.DataFrame
    scores: dict[str, float]
    notes: list[str] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)


def predict(
    folder: Path, overrides: Sequence[str] = (), data: str | None = None, pairs: Path | None = None
) -> Answer:
    """Predicts with one run, or with a design's ensemble. New data or pairs get no scores."""
    runs, notes = _runs(folder)
    _check_overrides(runs[0], overrides, data is not None or pairs is not None)
    outputs, splits = [], []
    for run in runs:
        trained = load_trained(run, overrides, data)
        if pairs is not None:
            trained = _with_pairs(trained, pairs, run)
        outputs.append(trained.scores())
        splits.append(trained.split)
        notes += trained.notes
    known = data is None and pairs is None
    shared = all(map(splits[0].equals, splits))
    if trained.corpus.task == "link_pred" and known and not shared:
        raise InputError(f"The runs of {folder} drew different pairs. Name some with --pairs.")
    table, scores = tabulate(trained, known and shared, torch.stack(outputs))
    if known and not shared:
        trains = torch.cat([split.train for split in splits])
        table["trained_in"] = trains.bincount(minlength=len(table)).numpy()
        notes.append("The runs have different splits, so no labelled row is a test for them all.")
    elif known and len(runs) == 1:
        notes += _moved_scores(trained, scores)
    inputs = [Path(source) for source in (data, pairs) if source]
    if dataset.is_files(trained.config):
        inputs += [Path(trained.config["dataset"]["dir"], trained.config["dataset"]["name"])]
        inputs += [Path(trained.config["dataset"]["name"])]
    return Answer(table, scores, list(dict.fromkeys(notes)), [p.expanduser() for p in inputs])


def tabulate(
    trained: Trained, with_split: bool, outputs: Tensor | None = None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """``outputs`` holds the scores of each of several runs, of which ``trained`` is one."""
    corpus, split = trained.corpus, trained.split
    each = trained.scores()[None] if outputs is None else outputs
    outputs, spread = (each[0], {}) if len(each) == 1 else _ensemble(corpus, each)
    columns = (
        _names(trained) | _answers(corpus, outputs, trained.config["model"]["thresh"]) | spread
    )
    scores = {}
    if with_split:
        columns["split"] = np.full(len(outputs), "", dtype=object)
        goal, y = objective(trained.config, corpus), split.attrs.get("edge_label", corpus.data.y)
        for part in PARTS:
            rows = getattr(split, part)
            columns["split"][rows.numpy()] = part
            if part != "train" and len(rows):
                chosen = Predictions(outputs[None, rows], y[None, rows], torch.ones(1, len(rows)))
                with live(trained.config):
                    scores[f"{part} {goal.selection}"] = float(goal.measure(chosen)[goal.selection])
    return pd.DataFrame(columns), scores


def write_table(table: pd.DataFrame, path: Path, inputs: Sequence[Path] = ()) -> None:
    """Writes the format that the suffix names. It never replaces or shadows any of the input."""
    format = files.format_of(path)
    is_data = path.exists() and path.stem.lower() in ("nodes", "edges", "graphs")
    for source in filter(Path.exists, inputs):
        beside = source.is_dir() and source.resolve() == path.resolve().parent
        is_data |= beside and bool(files.by_kind([path.name], source))
        with suppress(InputError):
            own = files.members(source).values()
            is_data |= path.exists() and any(map(path.samefile, own))
    if is_data:
        raise InputError(
            f"{path} is, or would be read as, a table of your data. Choose another --out."
        )
    if format in (".xlsx", ".xls", ".json", ".npz", ".pt", ".yaml", ".py"):
        raise InputError(f"--out writes a .csv, .tsv or .parquet file, not {format}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if format == ".parquet":
        require("pyarrow", "parquet")
        table.to_parquet(path, index=False)
        return
    texts = table.select_dtypes(exclude="number")
    table = table.assign(**{name: texts[name].map(layout.as_text) for name in texts})
    table.to_csv(path, index=False, sep="\t" if format == ".tsv" else ",")


def _runs(folder: Path) -> tuple[list[Path], list[str]]:
    if (folder / layout.RECORD).exists() or not folder.is_dir():
        return [folder], []
    every = layout.run_folders(folder)
    if not every and (design := next(folder.glob(f"*/*/{layout.RECORD}"), None)):
        raise InputError(f"{folder} holds a grid. Name a design, such as {design.parents[1]}")
    records = {run: layout.read_whole(run) for run in every}
    runs = [run for run, record in records.items() if record and record.status == "ok"]
    if not runs:
        return every[:1] or [folder], []
    lacking = f" {len(every) - len(runs)} more did not end well." * (len(runs) < len(every))
    return runs, [f"The ensemble has {count(len(runs), 'run')}.{lacking}"]


def _check_overrides(run: Path, overrides: Sequence[str], new_data: bool) -> None:
    if not overrides or (record := layout.read_record(run)) is None:
        return
    with naming_needs(run):
        template = Template(stored_config(record))
    stored = template.schema.defaults | template.values
    for key, value in template.clean(overrides).items():
        if value != stored.get(key) and key not in _FREE + _FREE_FOR_NEW_DATA * new_data:
            raise InputError(
                f"The run was trained with {key} {stored.get(key)}, which predict cannot change. "
                "It takes keys that say where the data is, such as dataset.name."
            )


def _with_pairs(trained: Trained, pairs: Path, run: Path) -> Trained:
    if trained.corpus.task != "link_pred":
        raise InputError(f"--pairs is for link tasks, and {run} is a {trained.corpus.task} task.")
    index = read_pairs(pairs, trained.corpus, dataset.reading(trained.config))
    attrs = {"edge_label_index": index, "edge_label": torch.zeros_like(index[0])}
    return replace(trained, split=replace(trained.split, attrs=attrs, graphs={}))


def _moved_scores(trained: Trained, scores: dict[str, float]) -> list[str]:
    record = trained.record
    stored = {f"val {record.metric}": record.val, f"test {record.metric}": record.test}
    return [
        f"The run itself reported a {name} of {before:.4f}."
        for name, before in stored.items()
        if before is not None and not math.isclose(scores[name], before, rel_tol=1e-4, abs_tol=1e-4)
    ]


def _ensemble(corpus: Corpus, each: Tensor) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Returns the outputs that give the runs' mean value or probability, and its deviations."""
    names = corpus.class_names or []
    if corpus.kind == "regression":
        values, mean = each, each.mean(0)
    elif corpus.kind == "multiclass":
        values, mean = each.softmax(2), each.log_softmax(2).logsumexp(0)
    else:
        values = each.sigmoid().expand(-1, -1, len(names))
        mean = F.logsigmoid(each).logsumexp(0) - F.logsigmoid(-each).logsumexp(0)
    columns = ["std"] if len(names) == 1 else [f"std_{name}" for name in names]
    return mean, dict(zip(columns, values.std(0).T.numpy(), strict=True))


def _names(trained: Trained) -> dict[str, np.ndarray]:
    corpus = trained.corpus
    items = corpus.num_graphs if corpus.task == "graph" else corpus.num_nodes
    ids = np.arange(items) if corpus.ids is None else np.array(corpus.ids, dtype=object)
    if corpus.task == "link_pred":
        nodes, targets = trained.split.attrs["edge_label_index"].numpy()
        names = {"source": ids[nodes], "target": ids[targets]}
    else:
        nodes, names = slice(None), {"id": ids}
    if corpus.graph_ids is not None:
        names["graph"] = np.array(corpus.graph_ids, dtype=object)[corpus.batch.numpy()[nodes]]
    if corpus.smiles is not None and corpus.task == "graph":
        names["smiles"] = np.array(corpus.smiles, dtype=object)
    return names


def _answers(corpus: Corpus, outputs: Tensor, threshold: float) -> dict[str, np.ndarray]:
    names = corpus.class_names or []

    def by_name(prefix: str, values: Tensor) -> dict[str, np.ndarray]:
        return {f"{prefix}_{name}": values[:, i].numpy() for i, name in enumerate(names)}

    if corpus.kind == "regression":
        single = {"prediction": outputs[:, 0].numpy()}
        return single if len(names) == 1 else by_name("prediction", outputs)
    if corpus.kind == "multiclass":
        chosen, chances = outputs.argmax(1), outputs.softmax(1)
    else:
        positive = (outputs > torch.tensor(threshold).logit()).long()
        if corpus.kind == "multilabel":
            return by_name("prediction", positive) | by_name("prob", outputs.sigmoid())
        chosen, chances = positive[:, 0], torch.cat([-outputs, outputs], dim=1).sigmoid()
    return {"prediction": np.array(names, dtype=object)[chosen.numpy()]} | by_name("prob", chances)
