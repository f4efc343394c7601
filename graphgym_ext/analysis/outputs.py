"""A picture of a trained model's outputs."""

import torch
from sklearn.manifold import TSNE

from graphgym_ext.analysis.charts import Findings, chart, hidden, histograms
from graphgym_ext.analysis.dataset import has_classes
from graphgym_ext.analysis.trained import Trained
from graphgym_ext.report.charts.parts import mark

MAX_POINTS = 1000


def describe(trained: Trained) -> Findings:
    """Gives the run's scores, and a t-SNE of its outputs or, if it has only one, a histogram."""
    record, corpus = trained.record, trained.corpus
    scores = {"validation": record.val, "test": record.test}
    figures = {f"{part} {record.metric}": v for part, v in scores.items() if v is not None}
    outputs = trained.scores().cpu().float()
    outputs = outputs.reshape(len(outputs), -1)
    classes, names = torch.zeros(len(outputs), dtype=torch.long), ["all"]
    if has_classes(corpus):
        classes, names = corpus.data.y, [*(corpus.class_names or ()), "no label"]
    if outputs.size(1) == 1:
        groups = {names[c]: outputs[classes == c, 0] for c in classes.unique().tolist()}
        return figures, {"outputs": histograms(groups, "Outputs", "raw output")}

    shown = torch.randperm(len(outputs), generator=torch.Generator().manual_seed(0))[:MAX_POINTS]
    # A random start, because PCA's is undefined when a collapsed model gives one output for all.
    tsne = TSNE(perplexity=min(30, len(shown) / 4), init="random", max_iter=500, random_state=0)
    points = tsne.fit_transform(outputs[shown].numpy()).tolist()
    rows = [
        {"x": x, "y": y, "class": names[c]}
        for (x, y), c in zip(points, classes[shown].tolist(), strict=True)
    ]
    scheme = "tableau10" if len(classes[shown].unique()) <= 10 else "tableau20"
    color = {"field": "class", "type": "nominal", "scale": {"scheme": scheme}}
    dots = mark("circle", {"x": hidden("x"), "y": hidden("y"), "color": color}, size=16)
    title = f"t-SNE of {len(shown):,} of {len(outputs):,} outputs"
    return figures, {"tsne": chart(rows, title, dots)}
