"""Each run's predictions, its items' influence, and the constant predictor."""

import io

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from torch_geometric.graphgym import register

from graphgym_ext.train import items
from graphgym_ext.train.objective import Objective, Predictions

REFERENCES = {
    ("multiclass", "accuracy"): lambda y, s: metrics.accuracy_score(y, s.argmax(1)),
    ("multiclass", "f1"): lambda y, s: metrics.f1_score(y, s.argmax(1), average="macro"),
    ("multiclass", "accuracy-SBM"): lambda y, s: metrics.balanced_accuracy_score(y, s.argmax(1)),
    ("binary", "f1"): lambda y, s: metrics.f1_score(y, s > 0),
    ("binary", "precision"): lambda y, s: metrics.precision_score(y, s > 0),
    ("binary", "auc"): metrics.roc_auc_score,
    ("binary", "ap"): metrics.average_precision_score,
    ("binary", "loss"): lambda y, s: metrics.log_loss(y, 1 / (1 + np.exp(-s))),
    ("multilabel", "auc"): lambda y, s: metrics.roc_auc_score(y[:, :2], s[:, :2]),
    ("regression", "mae"): metrics.mean_absolute_error,
    ("regression", "rmse"): metrics.root_mean_squared_error,
}


@pytest.mark.parametrize(("kind", "metric"), REFERENCES)
def test_influence_is_the_jackknife_of_scikit_learns_metric(kind, metric):
    rng, n = np.random.default_rng(0), 150
    y = rng.integers(3 if kind == "multiclass" else 2, size=(n, 3) if kind == "multilabel" else n)
    signal = np.eye(3)[y] if kind == "multiclass" else y.reshape(n, -1) - 0.5
    scores = signal + rng.normal(size=signal.shape)
    if kind == "multilabel":
        y[:, 2] = 0  # A task with one class has no AUC.
    goal = Objective(kind, "mse" if kind == "regression" else "cross_entropy", selection=metric)
    found = Predictions(torch.tensor(scores)[None], torch.tensor(y)[None], torch.ones(1, n))
    left_out = [
        REFERENCES[kind, metric](np.delete(y, i, 0), np.delete(scores, i, 0)) for i in range(n)
    ]
    expected = np.mean(left_out) - left_out
    error = items.influence(goal, found)[0].numpy() - expected
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("metric", ["ap", "precision", "recall", "f1"])
@pytest.mark.parametrize("y", [[1, 0, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0]])
def test_influence_is_the_derivative_where_a_count_is_one(metric, y):
    scores, step = np.array([1.0, -1, -2, -3]), 1e-6
    reference = getattr(metrics, f"{metric.replace('ap', 'average_precision')}_score")
    outputs = scores if metric == "ap" else scores > 0
    moved = np.array([reference(y, outputs, sample_weight=1 + step * i) for i in np.eye(4)])
    found = Predictions(torch.tensor(scores)[None, :, None], torch.tensor([y]), torch.ones(1, 4))
    ours = items.influence(Objective("binary", "cross_entropy", selection=metric), found)[0]
    np.testing.assert_allclose(ours, (moved - reference(y, outputs)) / step, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "metric", "dummy"),
    [
        ("multiclass", "accuracy", DummyClassifier()),
        ("binary", "accuracy", DummyClassifier()),
        ("binary", "f1", DummyClassifier(strategy="constant", constant=1)),
        ("regression", "mae", DummyRegressor(strategy="median")),
        ("regression", "rmse", DummyRegressor()),
    ],
)
def test_the_constant_is_fitted_on_training_labels(kind, metric, dummy):
    rng = np.random.default_rng(0)
    train, test = rng.exponential(1, 51), rng.exponential(3, 40)
    if kind != "regression":
        train, test = (y.astype(int).clip(max=1 + (kind == "multiclass")) for y in (train, test))
    guess = dummy.fit(train[:, None], train).predict(test[:, None])
    outputs = np.eye(3)[guess] if kind == "multiclass" else guess
    expected = (
        metrics.accuracy_score(test, guess)
        if metric == "accuracy"
        else REFERENCES[kind, metric](test, outputs)
    )
    goal = Objective(kind, "mse" if kind == "regression" else "cross_entropy", selection=metric)
    width, more = 3 if kind == "multiclass" else 1, kind != "regression"
    found = items.constant_score(goal, torch.tensor(train), torch.tensor(test), width, more)
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("path", ["plain", "captured", "stacked"])
@pytest.mark.parametrize("data", ["nodes", "graphs"])
def test_kept_predictions_give_the_scores_of_the_best_epoch(train, data, path):
    keys = {"optim__base_lr": 0.3, "optim__max_epoch": 12, "dataset__split_mode": "cv-kfold-4"}
    results = train(data, 3, train__path=path, **keys)
    assert min(result.record.best_epoch for result in results) < 11
    tested = []
    for result in results:
        kept = np.load(io.BytesIO(result.predictions))
        for part in ("val", "test"):
            output = kept[f"{part}_output"]
            guess = output if data == "nodes" else output[:, 0] > 0
            right = guess == kept[f"{part}_label"]
            assert right.mean() == pytest.approx(getattr(result.record, part))
        assert result.record.item_se == pytest.approx(right.std(ddof=1) / len(right) ** 0.5)
        tested += kept["test_item"].tolist()
    assert len(set(tested)) == len(tested)


def test_a_users_metric_gets_an_influence_too(train, monkeypatch):
    def right(true, pred, task_type):
        return float((torch.cat(pred).argmax(1) == torch.cat(true)).float().mean())

    monkeypatch.setitem(register.metric_dict, "right", right)
    [usual] = train("nodes", dataset__shuffle_split=False, train__path="plain")
    [own] = train(
        "nodes", dataset__shuffle_split=False, custom_metrics=["right"], metric_best="right"
    )
    assert own.record.item_se == pytest.approx(usual.record.item_se, rel=1e-4)
    assert own.record.constant == pytest.approx(usual.record.constant)
