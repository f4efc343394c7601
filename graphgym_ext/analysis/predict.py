"""A trained run's outputs, under the user's own ids and class names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphgym_ext.analysis.trained import Trained, load_trained
from graphgym_ext.config import dataset
from graphgym_ext.data.corpus import PARTS, Corpus
from graphgym_ext.data.folder import read_pairs
from graphgym_ext.errors import InputError, require
from graphgym_ext.runner.objective import objective
from graphgym_ext.train.objective import Predictions


def predict(
    run_dir: Path, overrides: Sequence[str] = (), data: str | None = None, pairs: Path | None = None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Returns a row for each node, graph or pair, and the run's scores, measured afresh.

    New ``data`` or ``pairs`` have no split, and so no scores.
    """
    trained = load_trained(run_dir, overrides, data)
    corpus, split = trained.corpus, trained.split
    if pairs is not None:
        if corpus.task != "link_pred":
            raise InputError(f"--pairs is for link tasks, and {run_dir} is a {corpus.task} task.")
        index = read_pairs(pairs, corpus, dataset.reading(trained.config))
        attrs = split.attrs | {"edge_label_index": index, "edge_label": torch.zeros_like(index[0])}
        trained = replace(trained, split=replace(split, attrs=attrs))
    return tabulate(trained, with_split=data is None and pairs is None)


def tabulate(trained: Trained, with_split: bool) -> tuple[pd.DataFrame, dict[str, float]]:
    corpus, split, outputs = trained.corpus, trained.split, trained.scores()
    columns = _names(trained) | _answers(corpus, outputs, trained.config["model"]["thresh"])
    scores = {}
    if with_split:
        columns["split"] = np.full(len(outputs), "", dtype=object)
        goal, y = objective(trained.config, corpus), split.attrs.get("edge_label", corpus.data.y)
        for part in PARTS:
            rows = getattr(split, part)
            columns["split"][rows.numpy()] = part
            if part != "train" and len(rows):
                chosen = Predictions(outputs[None, rows], y[None, rows], torch.ones(1, len(rows)))
                scores[f"{part} {goal.selection}"] = float(goal.measure(chosen)[goal.selection])
    return pd.DataFrame(columns), scores


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Writes the format that the suffix names. It never replaces a table of the dataset."""
    if path.exists() and path.stem.lower() in ("nodes", "edges", "graphs"):
        raise InputError(f"{path} looks like a table of your data. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".parquet":
        require("pyarrow", "parquet")
        table.to_parquet(path, index=False)
    else:
        table.to_csv(path, index=False, sep="\t" if path.suffix.lower() == ".tsv" else ",")


def _names(trained: Trained) -> dict[str, np.ndarray]:
    corpus = trained.corpus
    count = corpus.num_graphs if corpus.task == "graph" else corpus.num_nodes
    ids = np.arange(count) if corpus.ids is None else np.array(corpus.ids, dtype=object)
    if corpus.task == "link_pred":
        nodes, targets = trained.split.attrs["edge_label_index"].numpy()
        names = {"source": ids[nodes], "target": ids[targets]}
    else:
        nodes, names = slice(None), {"id": ids}
    if corpus.graph_ids is not None:
        names["graph"] = np.array(corpus.graph_ids, dtype=object)[corpus.batch.numpy()[nodes]]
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
