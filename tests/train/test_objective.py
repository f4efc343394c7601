import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from graphgym_ext.train.objective import Objective, Predictions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn.*")
SEEDS, SIZES = st.integers(0, 999), st.integers(4, 40)


def measure(objective, pred, y):
    """Measures the second run of a cohort, behind padding that would spoil any result."""
    padded = torch.cat([pred, torch.full_like(pred[:3], 9)]), torch.cat([y, y[:3]])
    real = (torch.arange(len(y) + 3) < len(y)).double()
    cohort = Predictions(*(torch.stack([t.flip(0), t]) for t in (*padded, real)))
    found = {name: float(value[1]) for name, value in objective.measure(cohort).items()}
    assert float(objective.loss(cohort)[1]) == pytest.approx(found["loss"])
    return found


def tied_scores(rng, *shape):
    return torch.from_numpy(rng.integers(-3, 4, shape) / 2)


@given(SEEDS, SIZES, st.sampled_from(["ap", "accuracy-SBM"]), st.sampled_from([0.5, 0.7]))
def test_binary(seed, size, extra, threshold):
    rng = np.random.default_rng(seed)
    pred, y = tied_scores(rng, size, 1), torch.tensor([0, 1, *rng.integers(-1, 2, size - 2)])
    found = measure(Objective("binary", threshold=threshold, selection=extra), pred, y)
    pred, y = pred[y >= 0, 0], y[y >= 0]
    guess = (pred.sigmoid() > threshold).long()
    extras = {
        "ap": sk.average_precision_score(y, pred),
        "accuracy-SBM": sk.balanced_accuracy_score(y, guess),
    }
    assert found == pytest.approx(
        {
            "loss": float(F.binary_cross_entropy_with_logits(pred, y.double())),
            "accuracy": sk.accuracy_score(y, guess),
            "precision": sk.precision_score(y, guess, zero_division=0),
            "recall": sk.recall_score(y, guess),
            "f1": sk.f1_score(y, guess),
            "auc": sk.roc_auc_score(y, pred),
            extra: extras[extra],
        }
    )


@given(SEEDS, SIZES, st.sampled_from(["f1", "accuracy-SBM"]))
def test_multiclass(seed, size, extra):
    rng = np.random.default_rng(seed)
    pred, y = tied_scores(rng, size, 5), torch.tensor([0, *rng.integers(-1, 4, size - 1)])
    found = measure(Objective("multiclass", selection=extra), pred, y)
    pred, y = pred[y >= 0], y[y >= 0]
    extras = {
        "f1": sk.f1_score(y, pred.argmax(1), average="macro"),
        "accuracy-SBM": sk.balanced_accuracy_score(y, pred.argmax(1)),
    }
    loss, accuracy = float(F.cross_entropy(pred, y)), sk.accuracy_score(y, pred.argmax(1))
    assert found == pytest.approx({"loss": loss, "accuracy": accuracy, extra: extras[extra]})


@given(SEEDS, SIZES)
def test_multilabel_skips_missing_labels_and_one_class_tasks(seed, size):
    rng = np.random.default_rng(seed)
    pred, y = tied_scores(rng, size, 4), torch.from_numpy(rng.choice([0, 1, np.nan], (size, 4)))
    y[:2, :3], y[:, 3] = torch.tensor([[0.0], [1.0]]), 1
    found, known = measure(Objective("multilabel"), pred, y), ~y.isnan()
    tasks = [(y[known[:, task], task], pred[known[:, task], task]) for task in range(3)]
    assert found == pytest.approx(
        {
            "loss": float(F.binary_cross_entropy_with_logits(pred[known], y[known])),
            "accuracy": sk.accuracy_score(y[known], pred[known] > 0),
            "auc": np.mean([sk.roc_auc_score(*task) for task in tasks]),
            "ap": np.mean([sk.average_precision_score(*task) for task in tasks]),
        }
    )


@given(SEEDS, SIZES, st.sampled_from(["mse", "l1"]))
def test_regression(seed, size, loss):
    pred, y = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, size, 2)))
    y[0, 0] = torch.nan
    found, pair = (
        measure(Objective("regression", loss), pred, y),
        (y.flatten()[1:], pred.flatten()[1:]),
    )
    mae, mse = sk.mean_absolute_error(*pair), sk.mean_squared_error(*pair)
    expected = {"loss": mse if loss == "mse" else mae, "mae": mae, "mse": mse, "rmse": mse**0.5}
    assert found == pytest.approx(expected)


def test_large_logits_keep_their_order_for_auc():
    pred, y = torch.tensor([[30.0], [40.0], [50.0], [60.0]]), torch.tensor([0, 0, 1, 1])
    assert measure(Objective("binary"), pred, y)["auc"] == 1
